# OneFlow 0.9.0 as the oracle. It has wheels only up to Python 3.10, on x86-64, so it has an environment of its own.
PYTHON_3_10 ?= python3.10
ONEFLOW_VENV ?= .venv-oneflow
ONEFLOW_VENV_STAMP := $(call stamp_of,$(ONEFLOW_VENV),oneflow)

# flowvision's setup.py needs a setuptools that still has pkg_resources.
$(ONEFLOW_VENV_STAMP):
	$(PYTHON_3_10) -m venv $(@D)
	$(@D)/bin/python -m pip install --quiet --no-deps setuptools==69.5.1 wheel==0.43.0
	$(@D)/bin/python -m pip install --quiet --no-deps --no-compile --no-build-isolation --requirement requirements/oneflow.txt
	@touch $@

.PHONY: test-oneflow
test-oneflow: $(BUILD)/hearth $(VENV_STAMP) $(ONEFLOW_VENV_STAMP) ## Check graphs that OneFlow saves (needs PYTHON_3_10, and 5 GB)
	$(WITH_HEARTH) ONEFLOW_VENV=$(ONEFLOW_VENV) GRAPHS=$(BUILD)/oneflow nice $(PYTHON) -m pytest --timeout 600 tests/oneflow $(PYTEST_ARGS)
