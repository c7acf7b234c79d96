"""The scikit-learn face: validate, then delegate."""
