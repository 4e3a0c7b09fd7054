<?xml version="1.0" encoding="UTF-8"?>
<component type="desktop-application">
  <id>org.kvscope.KVScope</id>
  <name>KVScope</name>
  <summary>Chat with a local language model, and watch it work</summary>
  <developer_name>The KVScope contributors</developer_name>
  <metadata_license>MIT</metadata_license>
  <project_license>MIT</project_license>
  <description>
    <p>
      KVScope runs a language model on an NVIDIA GPU or on the CPU. Beside the chat, it shows every layer's KV cache
      and each token's logits as they are produced.
    </p>
    <p>
      Click any token to see its attention and logit lens, or to branch from another. When decoding goes wrong, KVScope
      names the first bad access and carries on.
    </p>
  </description>
  <launchable type="desktop-id">kvscope.desktop</launchable>
  <provides>
    <binary>kvscope</binary>
    <binary>kvscope-cli</binary>
    <mediatype>application/x-kvscope-capture</mediatype>
  </provides>
  <content_rating type="oars-1.1"/>
</component>
