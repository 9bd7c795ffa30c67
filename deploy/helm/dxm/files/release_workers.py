"""Wait for a Job to end, then delete the workers' Deployment.

It is deleted, not scaled to zero, because Helm would refuse to upgrade a field that another
manager has set.
"""

import json
import os
import ssl
import sys
import time
from pathlib import Path
from urllib.error import HTTPError
from urllib.request import Request, urlopen

ACCOUNT = Path("/var/run/secrets/kubernetes.io/serviceaccount")


def call(method: str, group: str, resource: str) -> dict:
    host, namespace = os.environ["KUBERNETES_SERVICE_HOST"], (ACCOUNT / "namespace").read_text()
    server = f"{f'[{host}]' if ':' in host else host}:{os.environ['KUBERNETES_SERVICE_PORT']}"
    url = f"https://{server}/apis/{group}/v1/namespaces/{namespace}/{resource}"
    headers = {"Authorization": f"Bearer {(ACCOUNT / 'token').read_text()}"}
    context = ssl.create_default_context(cafile=ACCOUNT / "ca.crt")
    try:
        with urlopen(
            Request(url, headers=headers, method=method), context=context, timeout=30
        ) as reply:
            return json.load(reply)
    except HTTPError as error:
        if error.code == 404:
            return {}
        raise


def has_ended(job: str) -> bool:
    conditions = call("GET", "batch", f"jobs/{job}").get("status", {}).get("conditions", [])
    return any(c["type"] in ("Complete", "Failed") and c["status"] == "True" for c in conditions)


if __name__ == "__main__":
    job, deployment = sys.argv[1:]
    while not has_ended(job):
        time.sleep(3)
    call("DELETE", "apps", f"deployments/{deployment}")
    print(f"{job} has ended, and {deployment} is released.")
