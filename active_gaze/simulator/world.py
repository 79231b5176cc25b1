"""Colour and depth of a room and the meshes in it, from any pose."""

from collections.abc import Iterable
from functools import lru_cache
from pathlib import Path
from typing import NamedTuple

import cv2
import numpy as np

from active_gaze.simulator.objects import Mesh, make_mannequin, merge_meshes
from active_gaze.simulator.raster import rasterise_triangles
from active_gaze.simulator.rooms import Panel, Room, generate_room, load_panorama_room
from active_gaze.simulator.stage import TABLE_SIDE, TABLE_TOP
from gaze_common.arrays import Array
from gaze_common.camera import Camera
from gaze_common.errors import GazeError
from gaze_common.formats.meshes import read_mesh
from gaze_common.rotations import make_pose_matrix

TEXTURE_WIDTH = 2600  # pixels: two walls side by side
LIGHT_DIRECTION = np.array([-0.6, 0.35, 0.72])  # towards the lamp
MESH_COLOUR = np.array([140, 195, 240])  # BGR of a fully lit mesh
QUAD = np.array([[0, 0], [1, 0], [1, 1], [0, 1]])
QUAD_FACES = np.array([[0, 1, 2], [0, 2, 3]])
# A cube's faces in the optical frame, the front one first.
CUBE_ROTATIONS = np.array(
    [cv2.Rodrigues(np.pi / 2 * np.array([x, y, 0]))[0] for x, y in ((0, 0), (1, 0), (-1, 0), (0, 1), (0, -1), (0, 2))]
)


class _CubeFace(NamedTuple):
    camera: Camera  # an ideal pinhole
    pose: Array  # 4x4, in the lens's optical frame
    source_pixels: (
        Array  # (2, H, W) each lens pixel's position in this face's image; outside it for other faces' pixels
    )


class World:
    """Poses are 4x4, optical frame to world. With no room, the meshes float in black, empty space."""

    def __init__(self, room: Room | None, meshes: Iterable[Mesh] = ()) -> None:
        panels: list[Panel] = room or []
        self.objects = merge_meshes(meshes)
        shades = (np.linspace(0.3, 1, 256)[None, :, None] * MESH_COLOUR).astype(np.uint8)
        self._texture, (shade_corner, *corners) = _pack_textures([shades, *(panel.picture for panel in panels)])
        surfaces = [self.objects]
        texels = [np.repeat(shade_corner + _compute_shading(self.objects)[:, None, None] * (255, 0), 3, axis=1)]
        for panel, corner in zip(panels, corners, strict=True):
            surfaces.append(Mesh(panel.frame[0] + QUAD @ panel.frame[1:], QUAD_FACES))
            texels.append((corner - 0.5 + QUAD * panel.picture.shape[1::-1])[QUAD_FACES])
        self._mesh, self._texels = merge_meshes(surfaces), np.concatenate(texels).astype(float)

    @classmethod
    def staged(cls, panorama: str | Path = "", mesh: str | Path = "", seed: int = 0) -> "World":
        """The demo's world: a room, generated unless photographed, and on its table a mesh or the mannequin."""
        body = Mesh(*read_mesh(mesh)) if mesh else make_mannequin()
        length = np.ptp(body.vertices, axis=0).max()
        if not 0.02 <= length <= TABLE_SIDE * 0.7:
            raise GazeError(f"{mesh} is {length:.3g} long; the table takes objects of 0.02 to {TABLE_SIDE * 0.7:.2f} m")
        return cls(load_panorama_room(panorama) if panorama else generate_room(seed), [body.move_base_to(TABLE_TOP)])

    def colour(self, camera: Camera, pose: Array) -> Array:
        """Returns a BGR uint8 image, through the camera's lens model. A pixel without a ray is black."""
        if not camera.is_ideal_pinhole:
            image: Array = np.zeros((camera.height, camera.width, 3), np.uint8)
            for face in _build_cube_faces(camera):
                view = self.colour(face.camera, pose @ face.pose)
                image += cv2.remap(view, face.source_pixels[0], face.source_pixels[1], cv2.INTER_LINEAR)
            return image
        _, u, v = self._rasterise_layers(camera, pose)
        return cv2.remap(self._texture, u, v, cv2.INTER_LINEAR)

    def depth(self, camera: Camera, pose: Array) -> Array:
        """Returns float32 metres along z for a pinhole camera; NaN where a ray hits nothing."""
        inverse_depth = self._rasterise_layers(camera, pose)[0]
        return np.divide(1, inverse_depth, out=np.full_like(inverse_depth, np.nan), where=inverse_depth > 0)

    def _rasterise_layers(self, camera: Camera, pose: Array) -> Array:
        layers = np.zeros((3, camera.height, camera.width), np.float32)
        corners = (self._mesh.vertices - pose[:3, 3]) @ (pose[:3, :3] @ camera.matrix.T)
        rasterise_triangles(corners, self._mesh.faces, self._texels, *layers)
        return layers


def _compute_shading(mesh: Mesh) -> Array:
    """Returns each face's brightness, from 0 to 1."""
    a, b, c = mesh.vertices[mesh.faces.T]
    normals = np.cross(b - a, c - a)
    return np.clip(0.5 + 0.5 * normals @ LIGHT_DIRECTION / (np.linalg.norm(normals, axis=1) + 1e-30), 0, 1)


def _pack_textures(pictures: list[Array]) -> tuple[Array, list[Array]]:
    """Returns one texture of all pictures, with replicated borders, and each one's top left pixel. Row 0 is black."""
    corners, x, y, bottom = [], 0, 1, 1
    for picture in pictures:
        height, width = picture.shape[0] + 2, picture.shape[1] + 2
        if x + width > TEXTURE_WIDTH:
            x, y = 0, bottom
        corners.append(np.array([x + 1, y + 1]))
        x, bottom = x + width, max(bottom, y + height)
    texture = np.zeros((bottom, TEXTURE_WIDTH, 3), np.uint8)
    for picture, (x, y) in zip(pictures, corners, strict=True):
        bordered = cv2.copyMakeBorder(picture, 1, 1, 1, 1, cv2.BORDER_REPLICATE)
        texture[y - 1 :, x - 1 :][: bordered.shape[0], : bordered.shape[1]] = bordered
    return texture, corners


@lru_cache(maxsize=4)
def _build_cube_faces(camera: Camera) -> list[_CubeFace]:
    """Returns the pinhole views that together cover `camera`'s rays. A lens within 63 degrees of its axis needs one."""
    rays = camera.compute_unit_rays(np.dstack(np.meshgrid(np.arange(camera.width), np.arange(camera.height))))
    nearest_faces = np.argmax(rays @ CUBE_ROTATIONS[:, :, 2].T * (2, 1, 1, 1, 1, 1), axis=-1)
    nearest_faces[np.isnan(rays[..., 2])] = -1
    faces = []
    for index in np.unique(nearest_faces[nearest_faces >= 0]):
        face_rays = rays[nearest_faces == index] @ CUBE_ROTATIONS[index]
        pixels = face_rays[:, :2] / face_rays[:, 2:] * (camera.fx, camera.fy)
        centre = 1 - pixels.min(axis=0)
        width, height = np.ceil(pixels.max(axis=0) + centre).astype(int) + 2
        source_pixels = np.full((2, camera.height, camera.width), -2, np.float32)
        source_pixels[:, nearest_faces == index] = (pixels + centre).T
        pinhole = Camera(int(width), int(height), camera.fx, camera.fy, *centre)
        faces.append(_CubeFace(pinhole, make_pose_matrix(CUBE_ROTATIONS[index], np.zeros(3)), source_pixels))
    return faces
