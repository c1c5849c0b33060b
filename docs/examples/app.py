# SPDX-License-Identifier: LGPL-2.1-or-later
"""A server that knows nothing of cowshm: /7 answers with the rows most like row 7 of a matrix.

    cowshm run --merge uvicorn app:api --workers 4

Each worker loads weights.npy for itself, and the four hold one copy of it.
"""

import json
import os

import numpy

weights = numpy.load("weights.npy")


async def api(scope, receive, send):
    if scope["type"] != "http":
        return
    row = scope["path"].strip("/")
    if row.isdecimal() and int(row) < len(weights):
        nearest = numpy.argsort(weights @ weights[int(row)])[::-1][:5]
        status, answer = 200, {"nearest": nearest.tolist(), "worker": os.getpid()}
    else:
        status, answer = 404, {"error": f"ask for a row from /0 to /{len(weights) - 1}"}
    headers = [(b"content-type", b"application/json")]
    await send({"type": "http.response.start", "status": status, "headers": headers})
    await send({"type": "http.response.body", "body": json.dumps(answer).encode()})
