#!/usr/bin/env bash
# Runs bench/gpu.c on Weft and on a peer in turn, and prints a Markdown table of medians over the rounds.
#
#   bench/gpu.sh ROUNDS WEFT_COMMAND PEER_COMMAND...
#
# Each command is one argument, a shell line that starts the benchmark. Give the peer once for each
# of its tunings: the best one counts in each row.
set -euo pipefail
(($# >= 3)) || { sed -n '2,7s/^# \?//p' "$0" >&2; exit 2; }
rounds=$1
shift
commands=("$@")

for ((round = 0; round < rounds; round++)); do
  for ((turn = 0; turn < $#; turn++)); do
    entrant=$(((round + turn) % $#))
    bash -c "${commands[entrant]}" | sed "s/^/$entrant /"
  done
done | grep -E '^[0-9]+ [a-z-]+ (repeat|written) ' | LC_ALL=C sort -k6,6n | awk -v entrants=$# '
  { times[$1, $2, $3, $5, ++count[$1, $2, $3, $5]] = $6; if (!seen[$5]++) sizes[++total] = $5 + 0 }
  function median(entrant, name, mode, size,   n) {
    n = count[entrant, name, mode, size]
    return (times[entrant, name, mode, size, int((n + 1) / 2)] + times[entrant, name, mode, size, int(n / 2) + 1]) / 2
  }
  function cells(name, mode, size,   weft, peer, entrant) {
    weft = median(0, name, mode, size)
    peer = median(1, name, mode, size)
    for (entrant = 2; entrant < entrants; entrant++)
      if (median(entrant, name, mode, size) < peer) peer = median(entrant, name, mode, size)
    return sprintf("%.1f | %.1f | %.2f | %.2f", weft, peer, peer / weft,
                   weft / median(0, name == "send" ? "floor-send" : "floor-all", mode, size))
  }
  END {
    for (i = 1; i <= total; i++)
      for (j = 1; j < i; j++)
        if (sizes[i] < sizes[j]) { held = sizes[i]; sizes[i] = sizes[j]; sizes[j] = held }
    print "| case | bytes | repeat: Weft | peer | gain | of floor | written: Weft | peer | gain | of floor |"
    print "|---|--:|--:|--:|--:|--:|--:|--:|--:|--:|"
    split("send exchange allreduce", names)
    for (n = 1; n <= 3; n++)
      for (i = 1; i <= total; i++)
        print "| " names[n] " | " sizes[i] " | " cells(names[n], "repeat", sizes[i]) " | " cells(names[n], "written", sizes[i]) " |"
  }'
