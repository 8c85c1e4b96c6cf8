# Run by `sam build`, which then needs no interpreter of the runtime's version.
build-%:
	mkdir -p "$(ARTIFACTS_DIR)/spotrl_functions"
	cp spotrl_functions/*.py "$(ARTIFACTS_DIR)/spotrl_functions"
