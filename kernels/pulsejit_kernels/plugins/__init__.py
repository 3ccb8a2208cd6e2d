"""The kernels that only plug-ins need. They are compiled at the first export of one, apart from the others.

    structures, intrinsics    C structures with named fields, in which the rest is written
    knobs, effect             what every plug-in does: channels, smoothed knobs and bypass
    ladspa                    LADSPA's entry points
    vst3_interfaces           the structures and constants of VST3
    vst3_component, vst3_processor, vst3_controller    its entry points
    saved_knobs, numerals     knobs in a project's file, and as text

They know no model. The exporter describes one in constant structures, which they read.
"""
