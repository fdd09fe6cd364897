import sys

for name in ("sweep", "ray", "optuna", "mlflow", "pydantic", "pooch", "platformdirs", "avalanche"):
    sys.modules[name] = None  # importing it now fails
