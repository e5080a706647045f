"""What every layer may use: errors, records, redaction and the GPU's state."""
