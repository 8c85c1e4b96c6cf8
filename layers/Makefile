# Run by `sam build`. It takes wheels for Lambda's Python and processor, whatever this machine has.
LAYER_PYTHON ?= 3.13
LAYER_MACHINE ?= aarch64
TARGET = $(ARTIFACTS_DIR)/python

# boto3 is included because the runtime's own may be too old for conditional writes.
build-Layer:
	python3 -m pip install --quiet --no-compile --no-warn-conflicts --target "$(TARGET)" \
		--only-binary :all: --python-version $(LAYER_PYTHON) \
		--platform manylinux2014_$(LAYER_MACHINE) --platform manylinux_2_28_$(LAYER_MACHINE) \
		--constraint ../constraints.txt aws-lambda-powertools boto3 pydantic pyyaml
	tar -chf - --exclude __pycache__ spotrl_contract spotrl_coordinator | tar -xf - -C "$(TARGET)"

# The function that serves published models. It has no layer, and needs little of the contract.
PREDICT_MACHINE ?= x86_64
build-Predict:
	python3 -m pip install --quiet --no-compile --no-warn-conflicts --target "$(ARTIFACTS_DIR)" \
		--only-binary :all: --python-version $(LAYER_PYTHON) \
		--platform manylinux2014_$(PREDICT_MACHINE) --platform manylinux_2_28_$(PREDICT_MACHINE) \
		--constraint ../constraints.txt boto3 numpy onnxruntime
	tar -cf - --exclude __pycache__ --exclude spec spotrl_contract spotrl_serving | tar -xf - -C "$(ARTIFACTS_DIR)"
