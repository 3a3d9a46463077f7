// The chat template that comes with braid, for a model that has none, or whose own leaves things out.
#pragma once

#include <string_view>

namespace braid::chat {

// ChatML, with a place for every part of a conversation: system messages, tools, documents, reasoning, tool
// calls and their results. A plain conversation is rendered as by any other ChatML template.
inline constexpr std::string_view kChatMl = R"jinja({%- set has_system = messages[0].role == 'system' -%}
{%- if has_system or tools or documents -%}
  {{- '<|im_start|>system\n' -}}
  {{- messages[0].content if has_system else '' -}}
  {%- if tools -%}
    {{- '\n\n' if has_system else '' -}}
    {{- 'You can call these tools:\n<tools>\n' -}}
    {%- for tool in tools -%}
      {{- tool | tojson -}}{{- '\n' -}}
    {%- endfor -%}
    {{- '</tools>\nWrite each call as:\n<tool_call>\n{"name": ..., "arguments": {...}}\n</tool_call>' -}}
  {%- endif -%}
  {%- if documents -%}
    {{- '\n\n' if has_system or tools else '' -}}
    {{- '<documents>\n' -}}
    {%- for document in documents -%}
      {{- document | tojson -}}{{- '\n' -}}
    {%- endfor -%}
    {{- '</documents>' -}}
  {%- endif -%}
  {{- '<|im_end|>\n' -}}
{%- endif -%}
{%- for message in messages[1 if has_system else 0:] -%}
  {{- '<|im_start|>' + message.role + '\n' -}}
  {%- set reasoning = message.reasoning_content or message.thinking or message.reasoning -%}
  {%- if reasoning -%}
    {{- '<think>\n' + reasoning + '\n</think>\n\n' -}}
  {%- endif -%}
  {{- message.content or '' -}}
  {%- for call in message.tool_calls or [] -%}
    {%- set function = call.function or call -%}
    {{- '\n' if message.content or not loop.first else '' -}}
    {{- '<tool_call>\n{"name": ' -}}{{- function.name | tojson -}}{{- ', "arguments": ' -}}
    {{- function.arguments if function.arguments is string else (function.arguments or {}) | tojson -}}
    {{- '}\n</tool_call>' -}}
  {%- endfor -%}
  {{- '<|im_end|>\n' -}}
{%- endfor -%}
{%- if add_generation_prompt -%}
  {{- '<|im_start|>assistant\n' -}}
{%- endif -%}
)jinja";

}  // namespace braid::chat
