#!/bin/bash
# Rehearse a deployment on one Linux machine: a scheduler, two workers, an S3 server and a client,
# each in a network namespace, with mutual TLS. Nothing is connected to the machine's own network.
# Needs root, iproute2, openssl, and daskforest, s3fs and moto[server] on the PATH.
set -euo pipefail
here=$(dirname "$(realpath "$0")")
scratch=$(mktemp -d)
hosts=(scheduler worker-1 worker-2 storage client)
started=()

finish() {
    kill "${started[@]}" 2> /dev/null || true
    wait
    for host in switch "${hosts[@]}"; do ip netns delete "forest-$$-$host"; done
    rm -r "$scratch"
}
trap finish EXIT

on() { ip netns exec "forest-$$-$1" "${@:2}"; }
start() {
    ip netns exec "forest-$$-$1" "${@:2}" &>> "$scratch/$1.log" &
    started+=($!)
}
await() { for _ in {1..1200}; do "$@" &> /dev/null && return; sleep 0.1; done; return 1; }
trees() { on client python -c "import s3fs; print(len(s3fs.S3FileSystem().glob('forest/$1/tree-*.zip')))"; }

ip netns add "forest-$$-switch"
on switch ip link add name switch up type bridge
for i in "${!hosts[@]}"; do
    ip netns add "forest-$$-${hosts[i]}"
    on switch ip link add "port$i" up master switch type veth peer eth0 netns "forest-$$-${hosts[i]}"
    on "${hosts[i]}" ip address add "10.77.0.$((i + 1))/24" dev eth0
    on "${hosts[i]}" ip link set eth0 up
    on "${hosts[i]}" ip link set lo up
done

unset "${!AWS_@}" {http,https,all}_proxy {HTTP,HTTPS,ALL}_PROXY
export AWS_ACCESS_KEY_ID=rehearsal AWS_SECRET_ACCESS_KEY=rehearsal AWS_EC2_METADATA_DISABLED=true
export AWS_ENDPOINT_URL=http://10.77.0.4:9000 AWS_DEFAULT_REGION=us-east-1
cd "$scratch"
"$here/make-certs.sh" tls 2> /dev/null
"$here/make-certs.sh" other 2> /dev/null
tls=(--tls-ca-file tls/ca.pem --tls-cert tls/cert.pem --tls-key tls/key.pem)
address=tls://10.77.0.1:8786

start storage moto_server --host 10.77.0.4 --port 9000
start_scheduler() {
    start scheduler dask scheduler --protocol tls --host 10.77.0.1 --port 8786 \
        --dashboard-address 127.0.0.1:8787 "${tls[@]}"
    scheduler=$!
    await on client bash -c ": < /dev/tcp/10.77.0.1/8786"
    for worker in worker-1 worker-2; do
        start $worker dask worker $address --nworkers 1 --nthreads 1 --memory-limit 2GiB \
            --dashboard-address 127.0.0.1:0 --death-timeout 60 "${tls[@]}"
    done
}
start_scheduler
await on client bash -c ": < /dev/tcp/10.77.0.4/9000"
on client python -c "import s3fs, sys; s3 = s3fs.S3FileSystem(); s3.mkdir('forest'); s3.put(*sys.argv[1:])" \
    "$here/../examples/flights.parquet" forest/flights.parquet
train=(daskforest train s3://forest/flights.parquet --target arr_delay --trees 40 --seed 0 --no-oob)
on_cluster=(--model s3://forest/flights.dforest --checkpoint s3://forest/trees --scheduler "$address")

echo "== Clients with no certificate, or one from another authority, are refused"
on client "${train[@]}" "${on_cluster[@]}" && exit 1
on client "${train[@]}" "${on_cluster[@]}" --tls-ca-file tls/ca.pem \
    --tls-cert other/cert.pem --tls-key other/key.pem && exit 1

echo "== The scheduler is killed during a fit, and the same command resumes on a new cluster"
on client "${train[@]}" "${on_cluster[@]}" "${tls[@]}" &
fit=$!
await grep -q "forest/trees/tree-000003.zip " storage.log
kill -KILL "$scheduler"
wait $fit && exit 1
echo "$(trees trees) of 40 trees were stored"
start_scheduler
on client "${train[@]}" "${on_cluster[@]}" "${tls[@]}"

echo "== Its predictions equal those of a fit in one process"
on client "${train[@]}" --model local.dforest > /dev/null
on client daskforest predict local.dforest s3://forest/flights.parquet --output local.csv
on client daskforest predict s3://forest/flights.dforest s3://forest/flights.parquet \
    --output cluster.csv --scheduler $address "${tls[@]}"
cmp local.csv cluster.csv

echo "== Ports that another host can reach"
for host in scheduler worker-1; do on $host ss -Hltn | awk -v host=$host '$4 !~ /^127/ {print host, $4}'; done
echo "The rehearsal passed."
