# A simulated VISCA camera with zoom, for sim.launch.py's params:= argument.
/**/simulated_world:
  ros__parameters:
    zoom: true
/**/head_driver:
  ros__parameters:
    protocol: visca
    visca_model: srg-300h
    zoom_max_count: 16384
