# Pinned Python environments, and the tests that use them. The server itself needs no Python.
SYSTEM_PYTHON ?= python3
VENV ?= .venv
MODELS_VENV ?= .venv-models
ZOO ?= build/zoo

# A stamp is named after the pins' checksum, so a fresh checkout reuses an environment that already matches.
stamp_of = $(1)/.installed-$(firstword $(shell cksum requirements/$(2).txt))
VENV_STAMP := $(call stamp_of,$(VENV),test)
MODELS_VENV_STAMP := $(call stamp_of,$(MODELS_VENV),models)
PYTHON := $(VENV)/bin/python
MODELS_PYTHON := $(MODELS_VENV)/bin/python
WITH_HEARTH = HEARTH=$(abspath $(BUILD)/hearth)

TEST_TARGETS += test-e2e

.PHONY: venv venv-models lock test-e2e
venv: $(VENV_STAMP)
venv-models: $(MODELS_VENV_STAMP)

$(VENV_STAMP): PINS := requirements/test.txt
$(MODELS_VENV_STAMP): PINS := requirements/models.txt
$(VENV_STAMP) $(MODELS_VENV_STAMP):
	@rm -f $(@D)/.installed-*
	$(SYSTEM_PYTHON) -m venv $(@D)
	$(@D)/bin/python -m pip install --quiet --no-deps --no-compile --requirement $(PINS)
	@touch $@

lock: ## Pin requirements/*.in again for Python 3.11 and later (needs uv)
	for name in test models; do \
	    uv pip compile --quiet --universal --python-version 3.11 --no-header --no-annotate \
	        requirements/$$name.in --output-file requirements/$$name.txt || exit; \
	done

test-e2e: all $(VENV_STAMP) ## Run the end-to-end and ONNX operator tests; PYTEST_ARGS='-k swap' picks some
	$(WITH_HEARTH) $(PYTHON) -m pytest $(wildcard tests/e2e tests/onnx) $(PYTEST_ARGS)
