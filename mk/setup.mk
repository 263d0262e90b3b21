# System packages. Each target installs only what it needs, so `make run` brings in no Python.
INSTALL_PACKAGES := scripts/install-packages
BUILD_PACKAGES := gcc g++ pkg-config/pkgconf check curl protobuf-c-compiler libprotobuf-c-dev libmicrohttpd-dev \
    libjansson-dev libyaml-dev libdnnl-dev libxxhash-dev zlib1g-dev libgnutls28-dev libfast-float-dev \
    libcurl4-gnutls-dev/libcurl4-openssl-dev libjpeg-dev libpng-dev libutf8proc-dev

.PHONY: setup
setup: ## Install the Debian or Ubuntu packages that the build needs, if any are missing
	@$(INSTALL_PACKAGES) $(BUILD_PACKAGES)
