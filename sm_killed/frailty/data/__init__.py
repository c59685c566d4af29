"""From tables to validated lifetimes, their risk sets and their life tables."""
