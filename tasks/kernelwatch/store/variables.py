"""How a launcher hands what its connection says to the S3 store of the check that it starts."""

CA_BUNDLE_VARIABLE = "AWS_CA_BUNDLE"
# boto3 has no variable for verify=False.
VERIFY_VARIABLE = "KERNELWATCH_STORE_VERIFY"
# Where to ask for credentials that expire. boto3's own names for these rank below keys that the worker may have.
RELAY_URL_VARIABLE = "KERNELWATCH_STORE_RELAY"
RELAY_TOKEN_VARIABLE = "KERNELWATCH_STORE_RELAY_TOKEN"
# Keywords of botocore's `Config`, as JSON.
CONFIG_VARIABLE = "KERNELWATCH_STORE_CONFIG"
