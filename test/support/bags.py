"""Messages and bags for tests, made without ROS."""

import av
import numpy as np
from rosbags import rosbag1, rosbag2
from rosbags.typesys import Stores, get_typestore

from gaze_common.bags.reader import load_typestore
from gaze_common.rotations import quaternion_from_rotation


def make_message(type_name, **fields):
    return load_typestore().types[type_name.replace("/", "/msg/")](**fields)


def make_header(stamp, frame=""):
    sec, nanosec = divmod(round(stamp * 1e9), 10**9)
    return make_message(
        "std_msgs/Header", stamp=make_message("builtin_interfaces/Time", sec=sec, nanosec=nanosec), frame_id=frame
    )


def make_image(stamp, pixels, encoding="mono8", frame="camera"):
    height, width = pixels.shape[:2]
    data = np.frombuffer(pixels.tobytes(), np.uint8)
    layout = {"height": height, "width": width, "encoding": encoding, "is_bigendian": 0, "step": len(data) // height}
    return make_message("sensor_msgs/Image", header=make_header(stamp, frame), data=data, **layout)


def make_compressed_image(stamp, payload, message_format="jpeg"):
    data = np.frombuffer(payload, np.uint8)
    return make_message("sensor_msgs/CompressedImage", header=make_header(stamp), format=message_format, data=data)


def encode_video(images, codec="libx264", key_interval=8, **options):
    """Returns a packet for each grey image."""
    encoder = av.CodecContext.create(codec, "w")
    (encoder.height, encoder.width), encoder.pix_fmt, encoder.gop_size = images[0].shape, "yuv420p", key_interval
    encoder.options = {"tune": "zerolatency", "crf": "15"} | options
    frames = [av.VideoFrame.from_ndarray(image, "gray") for image in images]
    return [bytes(packet) for frame in (*frames, None) for packet in encoder.encode(frame)]


def make_camera_info(stamp, camera, binning=0, roi=(0, 0, 0, 0)):
    roi_fields = dict(zip(("x_offset", "y_offset", "width", "height"), roi, strict=True))
    return make_message(
        "sensor_msgs/CameraInfo",
        header=make_header(stamp),
        height=camera.height,
        width=camera.width,
        distortion_model=camera.model,
        d=np.array(camera.distortion, float),
        k=camera.matrix.ravel(),
        r=np.eye(3).ravel(),
        p=(camera.matrix @ np.eye(3, 4)).ravel(),
        binning_x=binning,
        binning_y=binning,
        roi=make_message("sensor_msgs/RegionOfInterest", do_rectify=False, **roi_fields),
    )


def make_joint_state(stamp, angles, names=("head_pan_joint", "head_tilt_joint")):
    arrays = {"position": np.array(angles, float), "velocity": np.empty(0), "effort": np.empty(0)}
    return make_message("sensor_msgs/JointState", header=make_header(stamp), name=list(names), **arrays)


def make_cloud(stamp, points, frame):
    fields = [
        make_message("sensor_msgs/PointField", name=n, offset=4 * i, datatype=7, count=1) for i, n in enumerate("xyz")
    ]
    data = np.frombuffer(np.asarray(points, "<f4").tobytes(), np.uint8)
    layout = {"height": 1, "width": len(points), "is_bigendian": False, "point_step": 12, "row_step": len(data)}
    return make_message(
        "sensor_msgs/PointCloud2", header=make_header(stamp, frame), fields=fields, data=data, is_dense=True, **layout
    )


def _split_matrix(matrix, vector_type):
    vector = make_message(vector_type, **dict(zip("xyz", matrix[:3, 3], strict=True)))
    quaternion = dict(zip("xyzw", quaternion_from_rotation(matrix[:3, :3]), strict=True))
    return vector, make_message("geometry_msgs/Quaternion", **quaternion)


def make_pose(matrix):
    position, orientation = _split_matrix(matrix, "geometry_msgs/Point")
    return make_message("geometry_msgs/Pose", position=position, orientation=orientation)


def make_pose_stamped(stamp, frame, matrix):
    return make_message("geometry_msgs/PoseStamped", header=make_header(stamp, frame), pose=make_pose(matrix))


def make_odometry(stamp, matrix):
    zero, covariance = make_message("geometry_msgs/Vector3", x=0.0, y=0.0, z=0.0), np.zeros(36)
    twist = make_message("geometry_msgs/Twist", linear=zero, angular=zero)
    return make_message(
        "nav_msgs/Odometry",
        header=make_header(stamp, "odom"),
        child_frame_id="base_link",
        pose=make_message("geometry_msgs/PoseWithCovariance", pose=make_pose(matrix), covariance=covariance),
        twist=make_message("geometry_msgs/TwistWithCovariance", twist=twist, covariance=covariance),
    )


def make_tf_message(stamp, parent, child, matrix):
    translation, rotation = _split_matrix(matrix, "geometry_msgs/Vector3")
    transform = make_message("geometry_msgs/Transform", translation=translation, rotation=rotation)
    stamped = make_message(
        "geometry_msgs/TransformStamped", header=make_header(stamp, parent), child_frame_id=child, transform=transform
    )
    return make_message("tf2_msgs/TFMessage", transforms=[stamped])


def write_bag(path, records, storage="MCAP", compression="NONE"):
    """Records (topic, message) pairs in their order, a millisecond apart. `storage` is MCAP, SQLITE3 or ROS1."""
    store = load_typestore()
    if storage == "ROS1":
        path = path.with_suffix(".bag")
        writer, definitions = rosbag1.Writer(path), get_typestore(Stores.ROS1_NOETIC)
        if compression != "NONE":
            writer.set_compression(writer.CompressionFormat[compression])
    else:
        writer, definitions = rosbag2.Writer(path, version=9, storage_plugin=rosbag2.StoragePlugin[storage]), store
        writer.set_compression(rosbag2.CompressionMode[compression], rosbag2.CompressionFormat.ZSTD)
    connections = {}
    with writer:
        for index, (topic, content) in enumerate(records):
            type_name = content.__msgtype__
            if topic not in connections:
                connections[topic] = writer.add_connection(topic, type_name, typestore=definitions)
            data = store.serialize_cdr(content, type_name)
            writer.write(
                connections[topic],
                (index + 1) * 10**6,
                store.cdr_to_ros1(data, type_name) if storage == "ROS1" else data,
            )
    return path
