# Installing and packaging. The program lives in lib/hearth, where it finds its plug-in beside it, and bin/ links to it.
PREFIX ?= /usr/local
STAGE := $(BUILD)/stage
TARBALL ?= $(BUILD)/hearth-$(VERSION)-linux-$(shell uname -m).tar.gz
DEB ?= $(BUILD)/hearth_$(VERSION)_$(shell dpkg --print-architecture 2>/dev/null).deb
INSTALLED = $(DESTDIR)$(PREFIX)
FILL_IN = sed -e 's|@PREFIX@|$(PREFIX)|g' -e 's|@VERSION@|$(VERSION)|g'

# An RPATH, which unlike a RUNPATH also serves the libraries' own needs, so a tarball can bring them along.
$(BUILD)/hearth: LDFLAGS += -Wl,--disable-new-dtags,-rpath,'$$ORIGIN'

.PHONY: install uninstall dist tarball deb test-deploy test-docker test-bare
install: all ## Install under PREFIX (/usr/local), within DESTDIR
	install -D -s -t '$(INSTALLED)/lib/hearth' $(BUILD)/hearth $(if $(CUDA_FOUND),$(BUILD)/hearth-cuda.so)
	install -d $(foreach folder,bin lib/systemd/system share/man/man1 share/hearth/models,'$(INSTALLED)/$(folder)')
	ln -sf ../lib/hearth/hearth '$(INSTALLED)/bin/hearth'
	$(FILL_IN) packaging/hearth.service >'$(INSTALLED)/lib/systemd/system/hearth.service'
	$(FILL_IN) packaging/hearth.1 >'$(INSTALLED)/share/man/man1/hearth.1'
	cp -r models/digits '$(INSTALLED)/share/hearth/models/'
	install -D -m 644 -t '$(INSTALLED)/share/doc/hearth' $(wildcard *.md docs/*.md) config/hearth.example.yaml

uninstall: ## Remove what install put there
	cd '$(INSTALLED)' && rm -rf bin/hearth lib/hearth lib/systemd/system/hearth.service share/man/man1/hearth.1 \
	    share/hearth share/doc/hearth

dist: tarball deb ## Make a relocatable tarball and a .deb in build/

tarball: all
	rm -rf $(STAGE)/tarball
	$(MAKE) install DESTDIR=$(STAGE)/tarball PREFIX=/opt/hearth
	cd $(STAGE)/tarball/opt/hearth && $(CURDIR)/scripts/copy-libraries lib/hearth share/doc/hearth/licenses lib/hearth/hearth
	tar -C $(STAGE)/tarball/opt --owner=0 --group=0 -czf $(TARBALL) hearth

deb: all
	@$(INSTALL_PACKAGES) dpkg-dev
	rm -rf $(STAGE)/deb
	$(MAKE) install DESTDIR=$(STAGE)/deb/debian/hearth PREFIX=/usr
	cp packaging/control $(STAGE)/deb/debian/
	cd $(STAGE)/deb && mkdir debian/hearth/DEBIAN && \
	    printf 'hearth ($(VERSION)) stable; urgency=medium\n\n  * See CHANGELOG.md.\n\n -- Hearth maintainers <>  %s\n' \
	        "$$(date -R)" >debian/changelog && \
	    dpkg-shlibdeps debian/hearth/usr/lib/hearth/hearth && dpkg-gencontrol -Pdebian/hearth
	dpkg-deb --root-owner-group -Zgzip --build $(STAGE)/deb/debian/hearth $(DEB)

test-deploy: setup ## Check the packages, the manifests, and three replicas behind HAProxy
	@$(INSTALL_PACKAGES) haproxy man-db
	$(MAKE) -j$(shell nproc) all $(CLIENTS_VENV_STAMP)
	$(WITH_HEARTH) $(CLIENTS_VENV)/bin/python -m pytest $(addprefix tests/deploy/test_,packages.py manifests.py fleet.py)

test-docker: $(VENV_STAMP) ## Build and run the images with buildah, as root; PYTEST_ARGS='-k cpu' picks one
	@$(INSTALL_PACKAGES) buildah mmdebstrap
	$(PYTHON) -m pytest --timeout 3600 tests/deploy/test_images.py $(PYTEST_ARGS)

test-bare: $(VENV_STAMP) ## Follow the README on bare Debian 12 and 13, with buildah, as root
	@$(INSTALL_PACKAGES) buildah mmdebstrap
	$(PYTHON) -m pytest --timeout 3600 tests/deploy/test_bare_debian.py $(PYTEST_ARGS)
