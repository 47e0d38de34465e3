#!/bin/bash
# usage: make_manual.sh XSYNC OUTPUT
#
# Fills xsync.1.in with every command's --help, so that the manual page cannot drift from the program.
set -euo pipefail
xsync=$1
template=$(dirname "$0")/xsync.1.in

help_as_roff() {
  sed 's/\\/\\e/g; s/-/\\-/g' | awk '
    NR == 1 { print "\\&" $0 "."; next }
    /^Usage: / { print ".PP\n.B " substr($0, 8); next }
    /^Examples:/ { print ".PP\nExamples:\n.PP\n.EX"; examples = 1; next }
    examples { print "\\&" $0; next }
    /^Subcommands:/ { skipping = 1 }
    skipping || /^[A-Z]/ || /^$/ || /\\-\\-help/ { next }
    /^   / { sub(/^ +/, ""); print "\\&" $0; next }
    {
      sub(/^ +/, "")
      # The help starts in the thirty-first column, or on the next line if the names reach that far.
      plain = $0
      gsub(/\\-/, "-", plain)
      split_at = length($0)
      if (substr(plain, 28, 1) == " " && substr(plain, 29) ~ /[a-z]/) {
        names = substr(plain, 1, 28)
        split_at = 28 + gsub(/-/, "-", names)
      }
      print ".TP\n.B " substr($0, 1, split_at)
      if (split_at < length($0)) print "\\&" substr($0, split_at + 1)
    }
    END { if (examples) print ".EE" }' | sed 's/ *REQUIRED//; s/ *$//'
}

describe_subcommands() {
  local name
  for name in $("$xsync" "$@" --help | sed -n '/^Subcommands:/,/^$/s/^  \([a-z-]\+\) .*/\1/p'); do
    echo ".SS xsync ${*:+$* }$name"
    "$xsync" "$@" "$name" --help | help_as_roff
    describe_subcommands "$@" "$name"
  done
}

{
  sed '/^@COMMANDS@$/,$d' "$template"
  describe_subcommands
  sed '1,/^@COMMANDS@$/d' "$template"
} >"$2.draft"
mv "$2.draft" "$2"
