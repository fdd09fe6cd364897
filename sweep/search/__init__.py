"""Deciding what to train next. Optuna appears here and nothing of Ray does."""
