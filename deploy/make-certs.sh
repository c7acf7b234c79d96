#!/bin/sh
# Make ca.pem, cert.pem and key.pem for mutual TLS, in a new folder. They last a year.
# Dask checks no host names, so the authority signs this one certificate and its key is discarded.
set -eu
folder=${1:?usage: make-certs.sh NEW_FOLDER}
umask 077
mkdir "$folder"
cd "$folder"
trap 'rm -f ca-key.pem' EXIT

make() {
    openssl req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -noenc -days 365 "$@"
}
make -subj "/CN=daskforest authority" -keyout ca-key.pem -out ca.pem \
    -addext "keyUsage=critical,keyCertSign"
make -subj "/CN=daskforest member" -keyout key.pem -out cert.pem -CA ca.pem -CAkey ca-key.pem \
    -addext "basicConstraints=critical,CA:FALSE" -addext "extendedKeyUsage=serverAuth,clientAuth"
