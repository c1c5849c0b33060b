/* SPDX-License-Identifier: LGPL-2.1-or-later */
/* Write the sample region to the path given. `make compat-sample` packs it for keeping. */
#include "compat/sample.h"

int main(int argc, char **argv)
{
	EQUAL(argc, 2);
	sample_make(argv[1]);
	return 0;
}
