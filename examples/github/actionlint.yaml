# Tells actionlint of the label that kernelwatch.yml gives the runner. Copy it to .github/.
self-hosted-runner:
  labels: [gpu]
