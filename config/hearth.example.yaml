# Settings for `hearth serve --config FILE`. Every key is optional, and the values that are set here are the defaults.
# A flag (--max-queue) beats a variable (HEARTH_MAX_QUEUE), which beats this file. Paths start from the working folder.

repository: [models]        # folders of models
# state: /var/lib/hearth    # uploads, and what is live; by default under $XDG_STATE_HOME/hearth

host: 127.0.0.1             # 0.0.0.0 accepts other machines
port: 8000
# admin_port: 8001          # moves the admin routes off the main port
# metrics_port: 8002        # a further port, with only /metrics and the health checks

device: auto                # cpu, cuda:N, or auto for the first GPU, else the CPU
precision: auto             # fp32, tf32, bf16 or fp16, for models that choose none
eager: false                # true answers on the slow reference interpreter
threads: 0                  # that run models on the CPU; 0 is one a core
http_threads: 0             # 0 follows the cores

model_control_mode: watch   # or poll, none or explicit, as in Triton
# load_model: [digits]      # what explicit mode starts with
poll_seconds: 0             # between looks at the disk; 0 follows the repository's size
strict_readiness: true      # ready only once every model found at start-up serves
exit_on_error: false        # exit if one of them fails to load

# Keep secrets out of this file if you can: set HEARTH_ADMIN_TOKEN and HEARTH_API_KEY.
# tls_certificate: /etc/hearth/certificate.pem
# tls_key: /etc/hearth/key.pem

max_body_bytes: 256MiB
max_upload_bytes: 64GiB
# max_request_memory: 4GiB  # for all requests together; by default a quarter of the memory free at start-up
max_connections: 4096
max_queue: 4096             # waiting requests, for each model version
idle_seconds: 120
drain_seconds: 25           # how long a shutdown waits for requests

log_level: info             # debug, info, warning or error
log_format: text            # or json
access_log: false
