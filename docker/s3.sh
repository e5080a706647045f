#!/bin/sh
# Starts compose.yaml's S3 server on the current folder, with the bucket kernelwatch.
set -eu

# For an S3_IMAGE that is MinIO's.
if command -v minio >/dev/null; then
  mkdir -p kernelwatch
  MINIO_ROOT_USER=$AWS_ACCESS_KEY_ID MINIO_ROOT_PASSWORD=$AWS_SECRET_ACCESS_KEY exec minio server "$PWD"
fi
# SeaweedFS would serve an empty store, and the next nightly would have no past to fail against.
if [ -d .minio.sys ]; then
  echo "This volume holds MinIO's data. Set S3_IMAGE to a MinIO image; see docs/deploying.md." >&2
  exit 1
fi

# Waits for the server by itself, and leaves a bucket that exists as it is.
echo "s3.bucket.create -name kernelwatch" | weed shell -master=127.0.0.1:9333 &
# Only S3 asks for a password, so the other parts stay on loopback.
exec weed server -dir="$PWD" -ip=127.0.0.1 -volume.max=0 -master.volumeSizeLimitMB=1024 -volume.preStopSeconds=0 \
  -s3 -s3.ip.bind=0.0.0.0 -s3.port=9000 -s3.port.iceberg=0
