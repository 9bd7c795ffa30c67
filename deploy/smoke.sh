#!/usr/bin/env bash
# Try the chart on the cluster that kubectl points to, in a namespace of its own.
#
#   deploy/smoke.sh IMAGE:TAG s3://BUCKET/PREFIX [SOURCE]
#
# The data is synthetic, unless SOURCE names some to import. ONLY=server or evictions runs that part.
# Needs helm, kubectl, and this checkout's dxm and python3 on the PATH. The AWS_* variables must
# let both this machine and the pods reach the bucket. The stores under PREFIX are left there.
set -euo pipefail
[[ $# == [23] ]] || { sed -n '2,8s/^# \?//p' "$0"; exit 2; }
image=$1 source=${3:-} namespace=dxm-smoke-$RANDOM
stores=$2/$namespace chart=$(dirname "$0")/helm/dxm work=$(mktemp -d) forward= revision=0

k() { kubectl -n "$namespace" "$@"; }
step() { echo "== $(date +%T) $*"; }
fail() { echo "FAILED: $*" >&2; k get pods >&2; k logs --prefix -l app.kubernetes.io/instance=dxm --tail 30 >&2; exit 1; }
clean_up() {
  [[ -z $forward ]] || kill "$forward" 2>/dev/null || true
  kubectl delete namespace "$namespace" --wait=false >/dev/null
  rm -rf "$work"
}
eventually() {
  local deadline=$((SECONDS + 600))
  until "$@" >/dev/null 2>&1; do ((SECONDS < deadline)) || fail "waiting for: $*"; sleep 1; done
}
pods() { k get pods -l "app.kubernetes.io/component=$1" -o name "${@:2}"; }
has_no() { [[ -z $(k get "$@" -o name) ]]; }
job_has_ended() { k get job "dxm-job-$revision" -o jsonpath='{.status.conditions[*].type}' | grep -qE 'Complete|Failed'; }
await_job() {
  eventually job_has_ended
  [[ $(k get job "dxm-job-$revision" -o jsonpath='{.status.succeeded}') == 1 ]] || fail "Job $revision"
}
scheduler_says() { (($(k logs deployment/dxm-scheduler | grep -c "$2") >= $1)); }
job_says() { (($(k logs "job/dxm-job-$revision" | grep -c "$2") >= $1)); }
job_is_encoding() { k logs "job/dxm-job-$revision" --tail 1 | grep -q '^encode-'; }
exit_statuses() {
  k get pods -l "job-name=dxm-job-$revision" -o jsonpath='{.items[*].status.containerStatuses[0].state.terminated.exitCode}'
}
# As a drain does.
evict() {
  echo "{\"apiVersion\": \"policy/v1\", \"kind\": \"Eviction\", \"metadata\": {\"name\": \"${1#pod/}\"}}" |
    kubectl create --raw "/api/v1/namespaces/$namespace/pods/${1#pod/}/eviction" -f - >/dev/null
}

# deploy VALUES DXM_ARGUMENT... Unless the values say otherwise, one failure ends the Job.
deploy() {
  revision=$((revision + 1))
  helm upgrade --install dxm "$chart" -n "$namespace" \
    --set "image.repository=${image%:*}" --set-string "image.tag=${image##*:}" \
    --set 'envFrom[0].secretRef.name=s3' --set job.backoffLimit=0 --set "$1" \
    --set worker.resources.requests.cpu=100m,worker.resources.requests.memory=500Mi \
    --set-json "job.args=$(python3 -c 'import json, sys; print(json.dumps(sys.argv[1:]))' "${@:2}")" \
    >"$work/notes"
}

same_scores() {
  python3 - "$work/$1" "$stores/$2" <<'PYTHON' || fail "the scores of $2 differ from this machine's"
import sys, dxm
here, there = (dxm.info(run)["scores"] for run in sys.argv[1:])
gap = max(abs(here[way][metric] - there[way][metric]) for way in here for metric in here[way])
print(f"largest difference in scores: {gap:.1e}")
sys.exit(gap > 1e-6)
PYTHON
}

make_namespace() {
  kubectl create namespace "$namespace"
  trap clean_up EXIT
  kubectl label namespace "$namespace" pod-security.kubernetes.io/enforce=restricted
  k create secret generic s3 --from-env-file=<(env | grep '^AWS_')
}

# Through the Service, from the scheduler's pod. It prints the status, and then the body.
ask_server() {
  k exec -i deployment/dxm-scheduler -- python - "$@" <<'PYTHON'
import http.client, sys
connection = http.client.HTTPConnection("dxm-server", 8000, timeout=60)
connection.request("GET", sys.argv[1], headers={"Authorization": f"Bearer {sys.argv[2]}"})
reply = connection.getresponse()
print(reply.status, reply.read().decode(), sep="\n")
PYTHON
}

same_hits() {
  ask_server '/api/search?from=text&row=0&top=5' "$token" >"$work/served"
  dxm search "$stores/index" --from text --row 0 --top 5 --json >"$work/printed"
  python3 - "$work/served" "$work/printed" <<'PYTHON' || fail "the server's hits differ from the command's"
import json, sys
status, body = open(sys.argv[1]).read().split("\n", 1)
assert status == "200", body
served, printed = (json.loads(text)["results"][0]["hits"] for text in (body, open(sys.argv[2]).read()))
assert [hit["id"] for hit in served] == [hit["id"] for hit in printed] and len(served) == 5
assert all(abs(one["score"] - other["score"]) < 1e-6 for one, other in zip(served, printed))
print(served[0]["id"])
PYTHON
}

try_server() {
  step "Serve an index, with a token from a Secret"
  dxm fit "$data" -o "$work/cca" --method cca --workers 0 -q >/dev/null
  dxm index "$work/cca" "$data" -o "$stores/index" --workers 0 -q >/dev/null
  token=$(python3 -c 'import secrets; print(secrets.token_hex(24))')
  k create secret generic token --from-file=token=<(echo "$token")
  helm upgrade --install dxm "$chart" -n "$namespace" \
    --set "image.repository=${image%:*}" --set-string "image.tag=${image##*:}" \
    --set 'envFrom[0].secretRef.name=s3' --set worker.replicas=0 \
    --set "server.index=$stores/index,server.tokenSecret=token" \
    --set server.resources.requests.cpu=100m,server.resources.requests.memory=500Mi >/dev/null
  k rollout status deployment/dxm-server --timeout 600s || fail "the server did not start"
  eventually ask_server /healthz none
  [[ $(ask_server '/api/search?from=text&row=0' wrong) == 401* ]] || fail "a wrong token got in"
  best=$(same_hits)
  dxm remove "$stores/index" --id "$best" >/dev/null
  next=$(same_hits)
  [[ $next != "$best" ]] || fail "the server still has the item that was removed"
  echo "best hit: $best, and after its removal: $next"
  [[ $(k logs deployment/dxm-server) != *"$token"* ]] || fail "the token is in the log"
}

try_evictions() {
  cat >"$work/slow.py" <<'PYTHON'
import os, time, dxm

class Slow(dxm.CCA):
    """In a pod each block takes a second, so the run lasts however fast the cluster is."""

    def transform(self, rows, modality, target=None):
        time.sleep(1 if "POD_NAME" in os.environ else 0)
        return super().transform(rows, modality, target)
PYTHON
  k create configmap slow --from-file "$work/slow.py"
  local long=(--method slow:Slow --block-rows 2) busy
  local values='worker.replicas=2,worker.podLabels.spot=true,env[0].name=PYTHONPATH,env[0].value=/etc/slow'
  values+=',extraVolumes[0].name=slow,extraVolumes[0].configMap.name=slow'
  values+=',extraVolumeMounts[0].name=slow,extraVolumeMounts[0].mountPath=/etc/slow'

  step "With no retries: delete a worker, delete the scheduler, and evict the Job's pod"
  deploy "$values" run "$stores/twin" -o "$stores/long" "${long[@]}" --json
  eventually scheduler_says 2 'Register worker'  # a worker can retire only to another
  eventually job_is_encoding
  busy=$(k get pods -l spot=true -o name | head -1)
  k delete "$busy" --wait=false
  eventually scheduler_says 1 'Retired worker'
  k delete "$(pods scheduler)"
  eventually job_says 1 'The scheduler has moved'
  eventually job_is_encoding
  k logs "job/dxm-job-$revision"
  evict "$(pods job --field-selector status.phase=Running)"
  await_job
  k logs "$(pods job -l "job-name=dxm-job-$revision" --field-selector status.phase=Succeeded)" >"$work/log"
  grep -E '"reused": [1-9]' "$work/log" || fail "the new pod reused no block"
  (cd "$work" && dxm run "$stores/twin" -o long "${long[@]}" --workers 0 -q >/dev/null)
  same_scores long long

  step "A command that fails uses up its retries"
  deploy worker.replicas=0,job.backoffLimit=1 run "$stores/missing" -o "$stores/never"
  eventually job_has_ended
  [[ $(exit_statuses) == "2 2" ]] || fail "the exit statuses are $(exit_statuses)"

  step "So does a scheduler that crashes"
  deploy worker.replicas=0 run "$stores/twin" -o "$stores/crashed"
  eventually job_says 1 'Waiting up to'
  k exec deployment/dxm-scheduler -- sh -c 'kill 1' || true  # the container's end may cut this off
  eventually job_has_ended
  [[ $(exit_statuses) == 1 ]] || fail "the exit statuses are $(exit_statuses)"
}

step "Data"
dxm synth -o "$stores/twin" --scale 0.003 --top-classes 5 >/dev/null 2>&1
data=$stores/twin
if [[ $source ]]; then
  data=$stores/imported
  dxm import "$source" -o "$data" >/dev/null
fi
if [[ ${ONLY:-} ]]; then
  make_namespace
  "try_$ONLY"
  step "Passed"
  exit
fi
for method in srsm slim2; do dxm run "$data" -o "$work/$method" --method $method -q >/dev/null; done

step "Install in a restricted namespace, and run srsm"
make_namespace
deploy worker.replicas=1 run "$data" -o "$stores/srsm" --method srsm
await_job
same_scores srsm srsm

step "Upgrade to slim2"
deploy worker.replicas=1 run "$data" -o "$stores/slim2" --method slim2
await_job
same_scores slim2 slim2

step "Submit from this machine, with and without a certificate"
kubectl -n "$namespace" port-forward service/dxm-scheduler 18786:8786 18787:8787 >/dev/null 2>&1 &
forward=$!
(cd "$work" && sed -n '/mkdir -p/,/^ *done/p' notes | bash)
fetch() { python3 -c 'import sys, urllib.request as u; print(u.urlopen(sys.argv[1]).read().decode())' "$1"; }
eventually fetch http://127.0.0.1:18787/health
fetch http://127.0.0.1:18787/metrics >"$work/metrics"
grep -m1 '^dask_scheduler_workers' "$work/metrics" || fail "no Prometheus metrics"
dxm run "$data" -o "$stores/submitted" --method srsm --scheduler tls://127.0.0.1:18786 \
  --tls-ca-file "$work/dxm-tls/ca.crt" --tls-cert "$work/dxm-tls/tls.crt" --tls-key "$work/dxm-tls/tls.key" >/dev/null
same_scores srsm submitted
python3 - "$work/dxm-tls/ca.crt" <<'PYTHON' || fail "a client without a certificate got in"
import socket, ssl, sys
context = ssl.create_default_context(cafile=sys.argv[1])
context.check_hostname = False
with socket.create_connection(("127.0.0.1", 18786), timeout=20) as plain:
    try:
        sys.exit(bool(context.wrap_socket(plain).recv(1)))  # an accepted client is greeted
    except (ssl.SSLError, ConnectionResetError) as error:
        print(f"rejected: {error}")
PYTHON

step "Release the workers when the Job ends"
deploy worker.replicas=2,job.releaseWorkers=true evaluate "$stores/srsm"
await_job
eventually has_no pods -l app.kubernetes.io/component=worker

try_evictions
try_server

step "Uninstall"
helm uninstall dxm -n "$namespace"
eventually has_no all,secrets,serviceaccounts,roles,rolebindings,networkpolicies -l app.kubernetes.io/instance=dxm
step "Passed"
