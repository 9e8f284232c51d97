"""From samples to a Model, by the prediction-error method.

`identifier.py` takes the samples, `search.py` proposes and ranks candidates, `prediction_error.py` fits each, and
`cross_validation.py` judges them. docs/models.md lists the steps, and the file for each.
"""
