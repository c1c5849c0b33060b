# SPDX-License-Identifier: LGPL-2.1-or-later
# Completion of cowshm(1) for bash. Commands and options come from the tool's own help.

# Offer the lines of standard input that go on from what is typed. None of them is ever expanded.
_cowshm_offer()
{
	local line quoted
	while IFS= read -r line; do
		printf -v quoted %q "$line"
		[[ $quoted == "$1"* ]] && COMPREPLY+=("$quoted")
	done
}

_cowshm()
{
	local tool=$1 word=$2 previous=$3 command=${COMP_WORDS[1]} operands=() help i
	COMPREPLY=()
	if ((COMP_CWORD == 1)); then
		_cowshm_offer "$word" < <("$tool" --help | sed -n 's/^  \([a-z]\+\) .*/\1/p'
			printf '%s\n' --help --version)
		return
	fi
	help=$("$tool" "$command" --help 2>/dev/null) || return
	for ((i = 2; i < COMP_CWORD; i++)); do
		if [[ ${COMP_WORDS[i]} != -* ]]; then
			operands+=("${COMP_WORDS[i]}")
		elif [[ $help =~ \ "${COMP_WORDS[i]}"(,\ --[a-z-]+)?\ [A-Z] ]]; then
			((++i)) # its value
		fi
	done
	if [[ $command == ls && $previous =~ ^(-s|--sort)$ ]]; then
		_cowshm_offer "$word" < <(printf '%s\n' name size memory age state holders pid)
	elif [[ $previous == --region ]]; then
		_cowshm_offer "$word" < <("$tool" ls --quiet 2>/dev/null)
	elif ((i > COMP_CWORD)) || [[ $command == run && ${operands[0]+set} ]]; then
		return
	elif [[ $word == -* ]]; then
		_cowshm_offer "$word" < <(sed -n 's/^ \+\(-., \)\?\(--[a-z-]\+\).*/\2/p' <<<"$help"
			echo --help)
	elif [[ $command == run ]]; then
		_cowshm_offer "$word" < <(compgen -c)
	elif [[ ${#operands[@]} == 0 && $help =~ ^"Usage: cowshm $command "\[?REGION ]]; then
		_cowshm_offer "$word" < <("$tool" ls --quiet 2>/dev/null)
	elif [[ ${#operands[@]} == 1 && $help =~ ^[^$'\n']*REGION\ \[?NAME ]]; then
		if [[ $word == ?*/* && $command =~ ^(get|show)$ ]]; then
			while IFS= read -r i; do
				_cowshm_offer "$word" <<<"${word%%/*}/$i"
			done < <("$tool" ls --quiet -- "${operands[0]}" "${word%%/*}" 2>/dev/null)
		fi
		_cowshm_offer "$word" < <("$tool" ls --quiet -- "${operands[0]}" 2>/dev/null)
	fi
}

# With nothing to offer, as for a region's path or a FILE, bash completes file names.
complete -o default -F _cowshm cowshm
