<?xml version="1.0" encoding="UTF-8"?>
<mime-info xmlns="http://www.freedesktop.org/standards/shared-mime-info">
  <mime-type type="application/x-kvscope-capture">
    <comment>KVScope capture</comment>
    <sub-class-of type="text/plain"/>
    <icon name="kvscope"/>
    <glob pattern="*.kvcap"/>
    <magic>
      <match type="string" offset="0" value='{"format":"kvcap"'/>
    </magic>
  </mime-type>
</mime-info>
