"""What all models share: tables, formulas, follow-up, baselines and inference."""
