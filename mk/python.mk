# Pinned Python environments, and the tests that use them. The server itself needs no Python.
SYSTEM_PYTHON ?= python3
VENV ?= .venv
MODELS_VENV ?= .venv-models
CLIENTS_VENV ?= .venv-clients
ZOO ?= build/zoo

# A stamp is named after the pins' checksum, so a fresh checkout reuses an environment that already matches.
stamp_of = $(1)/.installed-$(firstword $(shell cksum requirements/$(2).txt))
VENV_STAMP := $(call stamp_of,$(VENV),test)
MODELS_VENV_STAMP := $(call stamp_of,$(MODELS_VENV),models)
CLIENTS_VENV_STAMP := $(call stamp_of,$(CLIENTS_VENV),clients)
PEERS_STAMP := $(MODELS_VENV)/triton/.installed-$(firstword $(shell cat requirements/openvino.txt requirements/triton.txt | cksum))
PYTHON := $(VENV)/bin/python
MODELS_PYTHON := $(MODELS_VENV)/bin/python
PIP_INSTALL := pip install --quiet --no-deps --no-compile --requirement
WITH_HEARTH = HEARTH=$(abspath $(BUILD)/hearth)

TEST_TARGETS += test-e2e

.PHONY: venv venv-models venv-clients venv-peers lock test-e2e test-clients test-models bench bench-report digits
venv: $(VENV_STAMP)
venv-models: $(MODELS_VENV_STAMP)
venv-clients: $(CLIENTS_VENV_STAMP)
venv-peers: $(PEERS_STAMP)

$(VENV_STAMP): PINS := requirements/test.txt
$(MODELS_VENV_STAMP): PINS := requirements/models.txt
$(CLIENTS_VENV_STAMP): PINS := requirements/clients.txt
$(VENV_STAMP) $(MODELS_VENV_STAMP) $(CLIENTS_VENV_STAMP):
	@$(INSTALL_PACKAGES) python3-venv ca-certificates
	@$(SYSTEM_PYTHON) -c 'import sys; sys.version_info >= (3, 11) or sys.exit("Set SYSTEM_PYTHON to Python 3.11 or later")'
	@rm -f $(@D)/.installed-*
	$(SYSTEM_PYTHON) -m venv $(@D)
	$(@D)/bin/python -m $(PIP_INSTALL) $(PINS)
	@touch $@

$(PEERS_STAMP): | $(MODELS_VENV_STAMP)
	@rm -rf $(@D)
	$(MODELS_PYTHON) -m $(PIP_INSTALL) requirements/openvino.txt
	$(MODELS_PYTHON) -m $(PIP_INSTALL) requirements/triton.txt --target $(@D)
	@touch $@

lock: ## Pin requirements/*.in again for Python 3.11 and later (needs uv)
	for name in test models clients; do \
	    uv pip compile --quiet --universal --python-version 3.11 --no-header --no-annotate \
	        requirements/$$name.in --output-file requirements/$$name.txt || exit; \
	done

test-e2e: all $(VENV_STAMP) ## Run the end-to-end and ONNX operator tests; PYTEST_ARGS='-k swap' picks some
	$(WITH_HEARTH) $(PYTHON) -m pytest $(wildcard tests/e2e tests/onnx) $(PYTEST_ARGS)

test-clients: setup ## Drive the server with other projects' clients and tools
	$(MAKE) -j$(shell nproc) all $(CLIENTS_VENV_STAMP)
	$(WITH_HEARTH) PATH=$(abspath $(CLIENTS_VENV))/bin:"$$PATH" python -m pytest tests/clients $(PYTEST_ARGS)

test-models: setup ## Check real models against ONNX Runtime and PyTorch (takes about 20 GB of disk)
	@$(INSTALL_PACKAGES) chromium/chromium-browser/google-chrome-stable || echo "The status page's tests will be skipped"
	$(MAKE) -j$(shell nproc) all $(MODELS_VENV_STAMP)
	$(WITH_HEARTH) ZOO=$(ZOO) $(MODELS_PYTHON) -m pytest --timeout 1800 tests/models $(PYTEST_ARGS)

bench: setup ## Time Hearth beside its peers; SECTIONS='engine http' picks some
	@$(INSTALL_PACKAGES) wrk libpython3-dev
	$(MAKE) -j$(shell nproc) all $(BUILD)/bench-json $(PEERS_STAMP)
	$(WITH_HEARTH) ZOO=$(ZOO) $(MODELS_PYTHON) -m tests.bench $(SECTIONS)

bench-report: ## Print the tables of the last benchmarks, and draw docs/speed.svg from them
	@$(SYSTEM_PYTHON) -m tests.bench.report

digits: $(MODELS_VENV_STAMP) ## Train the example model in models/ again
	$(MODELS_PYTHON) models/train_digits.py
