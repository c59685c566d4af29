"""Starting values, the search for the maximum, and the curvature there."""
