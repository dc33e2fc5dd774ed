# The packages, which load on glibc 2.28. Include this from the repository's root.

ARCHITECTURES ?= amd64 arm64
RELEASE_TOOLS = $(or $(SOFTVERBS_RELEASE_TOOLS),/opt/release)
# An RPM's version can't hold a dash.
PACKAGE_VERSION := $(subst -,+,$(VERSION))

.PHONY: package

package: $(ARCHITECTURES:%=package-%)
	cd dist && sha256sum softverbs?$(PACKAGE_VERSION)[_-]* >SHA256SUMS

# Builds in dist/ARCH, and stages there the tree that all three packages hold.
package-%:
	rm -rf dist/$*
	GOARCH=$* CGO_ENABLED=0 go build -ldflags '-X main.version=$(VERSION)' -o dist/$*/bin/softverbs ./cmd/softverbs
	CC=$$(packaging/compiler $*) && GOARCH=$* CC=$$CC CFLAGS='-Wall -Werror' internal/preload/build-libraries dist/$*/lib
	packaging/install dist/$*/softverbs dist/$* '$(VERSION)'
	tar -C dist/$* --owner=0 --group=0 -czf dist/softverbs_$(PACKAGE_VERSION)_linux_$*.tar.gz softverbs
	gzip -9n dist/$*/softverbs/share/man/man1/*
	cd dist/$*/softverbs && for format in deb rpm; do \
		ARCH=$* VERSION='$(PACKAGE_VERSION)' MAINTAINER="$$(git log -1 --format='%an <%ae>')" \
			$(RELEASE_TOOLS)/bin/nfpm package --config ../../../packaging/nfpm.yaml --packager $$format --target ../.. || exit; \
	done
