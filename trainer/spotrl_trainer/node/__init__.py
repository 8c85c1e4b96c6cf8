"""The supervisor and this host: processes, /opt/ml, the source and logs."""
