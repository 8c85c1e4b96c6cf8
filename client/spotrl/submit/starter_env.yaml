env: MODULE:CLASS
source: ./src # Your code, and its requirements.txt.
# env_config: {}
# inputs: {data: ./data} # Your code finds it in $SM_CHANNEL_DATA.

stop: {env_steps: 100000} # Or `time: 10m`.

baselines: {rule: MODULE:rule} # What the policy has to beat.
# evaluation: {env_config: {split: val}} # Chooses the best checkpoint.
# export: {env_config: {split: test}} # Gives the verdict.
# warm_start: {imitate: MODULE:rule}
