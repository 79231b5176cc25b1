"""The lens, the mount and the views' orientations, from overlapping views. `survey.calibrate_survey` is the entry."""
