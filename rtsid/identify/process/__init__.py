"""Process models of one loop: a gain, a delay and a few lags, judged by their likelihood.

Cross-validation cannot judge a log of one step or pulse, since the fold that holds the step cannot be left out.
"""
