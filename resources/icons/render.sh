#!/bin/sh
# Renders each SVG here to the PNG that the program embeds, so that it needs no Qt SVG module, and makes the Windows
# icon. Needs librsvg2-bin and icoutils.
set -eu
cd "$(dirname "$0")"
for drawing in *.svg; do
    rsvg-convert "$drawing" --output "${drawing%.svg}.png"
done

sizes=$(mktemp -d)
trap 'rm -r "$sizes"' EXIT
for size in 16 24 32 48; do
    rsvg-convert kvscope.svg --width $size --height $size --output "$sizes/$size.png"
done
icotool --create --output kvscope.ico "$sizes"/*.png --raw kvscope.png
