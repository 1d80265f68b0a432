"""What happens to a file's layout between one command and the next."""

import json
from dataclasses import asdict

from jwerm.io.layout import Layout


def saved_and_loaded(layout):
    return Layout(**json.loads(json.dumps(asdict(layout))))
