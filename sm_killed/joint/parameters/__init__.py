"""From a vector of parameters to matrices."""
