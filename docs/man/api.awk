# SPDX-License-Identifier: LGPL-2.1-or-later
# Man pages from the public headers: one for each function, one for each header with its types, and
# cowshm(3) as their index. Usage: awk -v out=FOLDER -v version=VERSION -f api.awk HEADER...
# It fails on a function without a kernel-doc comment.

function replace(text, old, new,    done, at) {
	while ((at = index(text, old))) {
		done = done substr(text, 1, at - 1) new
		text = substr(text, at + length(old))
	}
	return done text
}

function literal(text) {
	text = replace(replace(text, "\\", "\\e"), "-", "\\-")
	return (text ~ /^[.']/ ? "\\&" : "") text
}

# Parameters in italics, and functions in bold, as references to their pages.
function prose(text,    done, word) {
	text = literal(text)
	while (match(text, /@[a-z_0-9]+|cow_[a-z_0-9]+\(\)/)) {
		word = substr(text, RSTART, RLENGTH)
		done = done substr(text, 1, RSTART - 1)
		text = substr(text, RSTART + RLENGTH)
		if (word ~ /^@/)
			done = done "\\fI" substr(word, 2) "\\fP"
		else
			done = done "\\fB" substr(word, 1, length(word) - 2) "\\fP(3)"
	}
	return done text
}

function code(line,    done, at) {
	while ((at = index(line, "\t"))) {
		done = done substr(line, 1, at - 1)
		done = done sprintf("%" (8 - length(done) % 8) "s", "")
		line = substr(line, at + 1)
	}
	return literal(done line) "\n"
}

function write_page(name, purpose, synopsis, body, others,    file) {
	file = out "/" name ".3"
	printf ".TH %s 3 \"\" \"cowshm %s\"\n.nh\n.ad l\n.SH NAME\n%s \\- %s\n", toupper(name),
	       version, name, purpose > file
	printf ".SH SYNOPSIS\n.nf\n.B #include <cowshm.h>\n.fi\n%s.PP\n", synopsis > file
	printf "Build with \\fBpkg\\-config \\-\\-cflags \\-\\-libs cowshm\\fP.\n" > file
	printf "%s.SH SEE ALSO\n%s\n", body, others > file
	close(file)
}

function write_function(    call) {
	sub(/^COW_API /, "", prototype)
	gsub(/[ \t]+/, " ", prototype)
	if (!name || !index(prototype, name "(")) {
		print FILENAME ": no kernel-doc comment for " prototype > "/dev/stderr"
		failed = 1
		return
	}
	call = "\\fB" name "\\fP(3)"
	write_page(name, literal(summary), ".PP\n\\fB" literal(prototype) "\\fP\n",
		   ".SH DESCRIPTION\n" prose(summary) "\n" text,
		   "\\fB" page "\\fP(3) for types and common rules, \\fBcowshm\\fP(3)")
	functions = functions ".TP\n" call "\n" prose(summary) "\n"
	name = prototype = ""
}

function write_header(    purpose) {
	purpose = introduction
	gsub(/\n/, " ", purpose)
	sub(/\. .*/, "", purpose)
	gsub(/Include[ \n]<cowshm\.h>\./, "", introduction)
	gsub(/ *\n+ */, "\n", introduction)
	if (page == "cowshm") {
		overview = introduction
		return
	}
	write_page(page, purpose, "", ".SH DESCRIPTION\n" introduction \
		   (types ? ".SH TYPES AND CONSTANTS\n.nf\n" types ".fi\n" : "") \
		   ".SH FUNCTIONS\n" functions, "\\fBcowshm\\fP(3)")
	headers = headers ".TP\n\\fB" page "\\fP(3)\n" purpose ".\n"
}

FNR == 1 {
	if (page)
		write_header()
	page = FILENAME
	sub(/.*\//, "", page)
	page = page == "cowshm.h" ? "cowshm" : "cowshm_" page
	introduction = types = functions = gap = ""
	state = "introduction"
	next
}

state == "introduction" {
	if (/^#ifndef/)
		state = "guard"
	else if (/^ \*$/)
		introduction = introduction ".PP\n"
	else if (gsub(/^\/\* ?|^ \*\/$|^ \* | \*\/$/, "") && $0 != "")
		introduction = introduction prose($0) "\n"
	next
}

state == "guard" {
	state = ""
	next
}

/^\/\*\*$/ {
	state = "summary"
	name = summary = text = ""
	next
}

state == "summary" || state == "text" {
	if (/^ \*\/$/) {
		state = ""
		next
	}
	sub(/^ \*[ \t]*/, "")
	if (!name) {
		name = substr($1, 1, length($1) - 2)
		summary = substr($0, index($0, " - ") + 3)
	} else if ($0 == "") {
		state = "text"
		gap = ".PP\n"
	} else if (/^@[a-z_0-9]+: /) {
		state = "text"
		text = text ".TP\n" prose(substr($1, 1, length($1) - 1)) "\n"
		text = text prose(substr($0, length($1) + 2)) "\n"
		gap = ""
	} else if (state == "summary") {
		summary = summary " " $0
	} else {
		if (sub(/^Return: /, ""))
			gap = ".SH RETURN VALUE\n"
		text = text gap prose($0) "\n"
		gap = ""
	}
	next
}

/^COW_API / || prototype {
	prototype = prototype $0
	if (/;$/)
		write_function()
	next
}

/^#(if|else|endif|include|define COW_API)/ {
	next
}

$0 == "" {
	apart = 1
	next
}

{
	types = types (apart && types ? ".sp\n" : "") code($0)
	apart = 0
}

END {
	write_header()
	write_page("cowshm", "buffers with value semantics across processes", "",
		   ".SH DESCRIPTION\n" overview ".SH HEADERS\n" headers,
		   "\\fBcowshm\\fP(1), \\fBlibcowshm\\-preload\\fP(8)")
	exit failed
}
