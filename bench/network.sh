#!/usr/bin/env bash
# Runs bench/network.c on each library in turn, and prints a Markdown table of medians over the rounds, in µs.
#
#   bench/network.sh ROUNDS NAME=COMMAND...
#
# Each command is a shell line that starts the benchmark on two ranks.
set -euo pipefail
(($# >= 2)) || { sed -n '2,6s/^# \?//p' "$0" >&2; exit 2; }
rounds=$1
shift
entrants=("$@")

for ((round = 0; round < rounds; round++)); do
  for ((turn = 0; turn < $#; turn++)); do
    entrant=$(((round + turn) % $#))
    bash -c "${entrants[entrant]#*=}" | grep -E '^[a-z]+/[0-9]+ ' | nl | sed "s/^/$entrant /"
  done
done | LC_ALL=C sort -k4,4n | awk -v names="${entrants[*]%%=*}" '
  { cases[$2] = $3; times[$1, $2, ++count[$1, $2]] = $4 }
  END {
    entrants = split(names, name)
    for (e = 1; e <= entrants; e++) { head = head " " name[e] " |"; rule = rule "--:|" }
    print "| case/bytes |" head "\n|---|" rule
    for (c = 1; c in cases; c++) {
      row = "| " cases[c] " |"
      for (e = 0; e < entrants; e++) {
        n = count[e, c]
        row = row sprintf(" %.2f |", (times[e, c, int((n + 1) / 2)] + times[e, c, int(n / 2) + 1]) / 2)
      }
      print row
    }
  }'
