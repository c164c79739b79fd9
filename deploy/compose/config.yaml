# Used unless SLOTSTREAM_CONFIG names another file.
log:
  format: json
