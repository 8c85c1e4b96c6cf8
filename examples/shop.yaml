# How much bread should a shop order? docs/tutorial.md goes through it.
env: shop:Shop
source: ./shop/src
inputs: {data: ./shop/data}
stop: {env_steps: 300000}

baselines: {rule: shop:rule}
evaluation: {env_config: {split: val}}
export: {env_config: {split: test}}
record: {info: [-wasted, -missed]}
