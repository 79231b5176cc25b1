"""The rotation graph: sparse features give the rotation between overlapping views, with no prior on lens or pose."""
