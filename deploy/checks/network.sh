#!/usr/bin/env bash
# Fit the mice across a network, over TCP and over TLS, with the tiles in S3. The client, the scheduler, two
# workers and an S3 server each have their own network namespace, joined by a bridge that leads nowhere else.
source "$(dirname "$0")/common.sh"

install_servers() {
    pip_install moto "moto[s3]" flask flask-cors  # apart, since s3fs restricts the version of botocore
}
isolated install_servers

declare -A address=([s3]=10.77.0.2 [scheduler]=10.77.0.3 [worker1]=10.77.0.4 [worker2]=10.77.0.5)
ip link add switch type bridge
ip address add 10.77.0.1/24 dev switch
ip link set switch up
for host in "${!address[@]}"; do
    ip netns add "$host"
    ip link add "$host" type veth peer name eth0 netns "$host"
    ip link set "$host" master switch up
    ip -n "$host" address add "${address[$host]}/24" dev eth0
    ip -n "$host" link set eth0 up
    ip -n "$host" link set lo up
done

# start_cluster URL [TLS OPTION...]
start_cluster() {
    local common=(--no-dashboard --dashboard-address 127.0.0.1:0 --protocol "${1%%:*}" "${@:2}") host
    ip netns exec scheduler dask scheduler --host "${address[scheduler]}" --port "${1##*:}" "${common[@]}" \
        >>scheduler.log 2>&1 &
    cluster=($!)
    for host in worker1 worker2; do
        ip netns exec $host dask worker "$1" --host "${address[$host]}" --nthreads 1 --memory-limit 2GB \
            --local-directory "$PWD/$host" "${common[@]}" >>$host.log 2>&1 &
        cluster+=($!)
    done
    python "$deploy/wait_for_workers.py" "$1" 2 --timeout 90 "${@:2}"
}

with_keys() { AWS_ACCESS_KEY_ID=testing AWS_SECRET_ACCESS_KEY=testing "$@"; }
objects() { with_keys python "$checks/results.py" objects "$1"; }
is_empty() { objects "$1" >left.txt; [[ ! -s left.txt ]] || fail "the run left $(cat left.txt)"; }

export AWS_ENDPOINT_URL=http://${address[s3]}:5000 AWS_DEFAULT_REGION=us-east-1
ip netns exec s3 "$tools/moto/bin/moto_server" --host "${address[s3]}" --port 5000 >s3.log 2>&1 &
tcp=tcp://${address[scheduler]}:8786
with_keys start_cluster "$tcp"
eventually grep -q "Running on" s3.log
for bucket in kept plain secure; do is_empty $bucket; done

with_keys scalegk "${fit_mice[@]}" --scheduler "$tcp" --work-dir s3://kept/work --keep-kernels --out kept
matches_reference kept
tiles=$(objects kept | grep -cE '/kernel-[^/]*\.zarr/(.*/)?[0-9]+\.[0-9]+$') || fail "no tiles in the bucket"
for host in worker1 worker2; do
    grep -qE "^${address[$host]} .*PUT /kept/work/kernel-" s3.log || fail "$host wrote no tile"
done
passed "TCP with --keep-kernels: the bucket holds $tiles objects for tiles, and both workers wrote some"

with_keys scalegk "${fit_mice[@]}" --scheduler "$tcp" --work-dir s3://plain/work --out plain
matches_reference plain
grep -q "PUT /plain/work/kernel-" s3.log || fail "the run did not use the bucket"
is_empty plain
passed "TCP: the bucket is empty afterwards"
kill "${cluster[@]}"

make_certificates
certificate stranger
tls=tls://${address[scheduler]}:8788
start_cluster "$tls" "${member[@]}"  # with no keys in the environment, so only those in the URL can work

key=MadeUpKey4Checks secret=MadeUpSecret4Checks
scalegk "${fit_mice[@]}" --scheduler "$tls" "${member[@]}" --work-dir "s3://$key:$secret@secure/work" --out secure \
    2>&1 | tee client.log
matches_reference secure
grep -q "PUT /secure/work/kernel-" s3.log || fail "the run did not use the bucket"
is_empty secure
grep -q "s3://secure/work" secure/run.log || fail "run.log does not name the work directory"
python "$checks/results.py" free-of secure $key $secret
if grep -e $key -e $secret client.log scheduler.log worker[12].log; then fail "credentials reached a log"; fi
passed "TLS, with credentials in the URL: they are in no log and not in the model"

# refused WHO OPTION...
refused() {
    if DASK_DISTRIBUTED__COMM__TIMEOUTS__CONNECT=3s scalegk "${fit_mice[@]}" --out refused "${@:2}" >refused.log 2>&1
    then fail "$1 was served"; fi
    grep -E "Cannot reach the scheduler|scheduler needs --tls-ca-file" refused.log || fail "$1: $(cat refused.log)"
    passed "$1 is refused"
}
refused "a client without certificates" --scheduler "$tls"
refused "a client over plain TCP" --scheduler "tcp${tls#tls}"
refused "a certificate from another authority" --scheduler "$tls" \
    --tls-ca-file authority.pem --tls-cert stranger.pem --tls-key stranger.key
python "$deploy/wait_for_workers.py" "$tls" 2 --timeout 10 "${member[@]}"
passed "the scheduler still serves a client with the right certificate"
