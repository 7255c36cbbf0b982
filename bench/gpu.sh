#!/usr/bin/env bash
# Runs bench/gpu.c on Weft and on a peer, and prints a Markdown table of Weft's µs and its gain over the peer.
#
#   bench/gpu.sh WEFT_COMMAND PEER_COMMAND...
#
# Each command is one argument, a shell line that starts the benchmark. Give the peer once for each of its
# tunings: the best one counts in each cell. A star marks a gain under 2 with a time over 1.15 times the floor.
set -euo pipefail
(($# >= 2)) || { sed -n '2,7s/^# \?//p' "$0" >&2; exit 2; }

for ((entrant = 1; entrant <= $#; entrant++)); do
  bash -c "${!entrant}" | sed -n "s/^result gpu-/$entrant /p"
done | awk '
  $1 == 1 { weft[$2, $3] = $5 }
  $1 == 1 && $2 !~ /^floor/ && !named[$2]++ { names[++rows] = $2 }
  $1 == 1 && !sized[$3]++ { sizes[++columns] = $3 }
  $1 > 1 && (!(($2, $3) in peer) || $5 < peer[$2, $3]) { peer[$2, $3] = $5 }
  function cell(name, size,   time, gain) {
    if (!((name, size) in weft)) return "-"
    time = weft[name, size]
    if (!((name, size) in peer)) return sprintf("%.0f", time)
    gain = peer[name, size] / time
    return sprintf(gain < 10 ? "%.0f (%.1f)%s" : "%.0f (%.0f)%s", time, gain,
                   gain < 2 && time > 1.15 * weft["floor-" name, size] ? "\\*" : "")
  }
  END {
    for (j = 1; j <= columns; j++) { head = head " " sizes[j] " |"; rule = rule "--:|" }
    print "| bytes |" head "\n|---|" rule
    for (i = 1; i <= rows; i++) {
      line = "| " names[i] " |"
      for (j = 1; j <= columns; j++) line = line " " cell(names[i], sizes[j]) " |"
      print line
    }
  }'
