"""How long the random tests search. For a longer search:

    ERRAND_MODEL_SEEDS=100 ERRAND_MODEL_STEPS=5000 make test TESTS=tests/queue/test_model.py
"""

import os

DEFAULT_STEPS = 700

SEEDS = range(int(os.environ.get("ERRAND_MODEL_SEEDS", 2)))
STEPS = int(os.environ.get("ERRAND_MODEL_STEPS", DEFAULT_STEPS))
