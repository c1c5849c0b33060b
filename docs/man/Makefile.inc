# SPDX-License-Identifier: LGPL-2.1-or-later
dist_man1_MANS = docs/man/cowshm.1

# There is a page for each function, so their names are known only once they are made. A tarball
# has them, and then they are in the source tree.
api_pages = docs/man/man3
api_folder = `test -d $(api_pages) || echo '$(srcdir)/'`$(api_pages)
noinst_DATA = $(api_pages)
EXTRA_DIST += docs/man/api.awk $(api_pages)

$(api_pages): docs/man/api.awk $(include_HEADERS) $(pkginclude_HEADERS) configure.ac
	$(AM_V_GEN)rm -rf $@ $@.new && $(MKDIR_P) $@.new && \
	$(AWK) -v out=$@.new -v version=$(VERSION) -f $(srcdir)/docs/man/api.awk \
		$(srcdir)/include/cowshm.h $(srcdir)/include/cowshm/*.h && mv $@.new $@

install-api-pages: $(api_pages)
	$(MKDIR_P) '$(DESTDIR)$(mandir)/man3'
	$(INSTALL_DATA) $(api_folder)/*.3 '$(DESTDIR)$(mandir)/man3'

uninstall-api-pages: $(api_pages)
	for page in $(api_folder)/*.3; do rm -f '$(DESTDIR)$(mandir)/man3/'$${page##*/}; done

install-data-local: install-api-pages
uninstall-local: uninstall-api-pages
maintainer-clean-local:
	rm -rf $(api_pages)
.PHONY: install-api-pages uninstall-api-pages
