"""LSIC's attention from pixels to the nodes of a caption's graph."""
