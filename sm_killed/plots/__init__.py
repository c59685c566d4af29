"""Figures drawn from frames and arrays. Import these modules on first use."""
