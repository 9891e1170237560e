"""The few kinds of panel that the dashboards are made of."""

import json

from grafana_foundation_sdk.builders import common, dashboard, prometheus, stat, table, timeseries
from grafana_foundation_sdk.cog.encoder import JSONEncoder
from grafana_foundation_sdk.models import common as kinds
from grafana_foundation_sdk.models import dashboard as models
from grafana_foundation_sdk.models.prometheus import PromQueryFormat

SOURCE = models.DataSourceRef(type_val="prometheus", uid="${datasource}")
IN_NAMESPACE = 'namespace=~"$namespace"'
_VERDICTS = {"0": {"text": "healthy"}, "1": {"text": "degraded"}, "2": {"text": "failed"}}
VERDICT = [{"type": "value", "options": _VERDICTS}]
"""Stands in for a column's unit."""
_CLUSTER = 'cluster=~"$cluster"'
_TAG = "gpu-exporter"
_NODE_URL = (
    "/d/gpu-node?var-instance=${__value.raw:percentencode}&${datasource:queryparam}"
    "&${cluster:queryparam}&${__url_time_range}"
)


def board(name, description, since, refresh="1m"):
    links = (
        dashboard.DashboardLink("GPU dashboards")
        .type(models.DashboardLinkType.DASHBOARDS)
        .tags([_TAG])
        .include_vars(True)
    )
    return (
        dashboard.Dashboard(f"GPU / {name}")
        .uid(f"gpu-{name.lower()}")
        .description(description)
        .tags([_TAG])
        .time(f"now-{since}", "now")
        .refresh(refresh)
        .tooltip(models.DashboardCursorSync.CROSSHAIR)
        .link(links)
        .with_variable(
            dashboard.DatasourceVariable("datasource").label("Data source").type("prometheus")
        )
        .with_variable(
            several("cluster", "Cluster", "label_values(gpu_exporter_build_info, cluster)")
        )
    )


def choice(name, label, query):
    return (
        dashboard.QueryVariable(name)
        .label(label)
        .datasource(SOURCE)
        .query(query)
        .refresh(models.VariableRefresh.ON_TIME_RANGE_CHANGED)
        .sort(models.VariableSort.ALPHABETICAL_ASC)
    )


def several(name, label, query, everything=".*"):
    """With `everything` empty, All stands for the values that the query found."""
    variable = choice(name, label, query).multi(True).include_all(True)
    variable.current(models.VariableOption(text="All", value="$__all"))
    return variable.all_value(everything) if everything else variable


def namespaces():
    query = f"label_values({of('team:gpu_held_hours:1m')}, namespace)"
    return several("namespace", "Namespace", query)


def hidden(name, query):
    return several(name, name, query, "").hide(models.VariableHide.HIDE_VARIABLE)


def of(name, *matchers):
    """A selector within the chosen clusters."""
    return f"{name}{{{', '.join((_CLUSTER, *matchers))}}}"


def _query(expr, position=0):
    return prometheus.Dataquery().expr(expr).ref_id(chr(ord("A") + position))


def _frame(panel, title, description, span, height):
    return panel.title(title).description(description).datasource(SOURCE).span(span).height(height)


def number(title, expr, unit="none", bad_from=None, description="", span=4):
    steps = [models.Threshold(color="green" if bad_from else "text")]
    steps += [models.Threshold(value=bad_from, color="red")] if bad_from else []
    thresholds = dashboard.ThresholdsConfig().mode(models.ThresholdsMode.ABSOLUTE).steps(steps)
    return (
        _frame(stat.Panel(), title, description, span, 4)
        .unit(unit)
        .thresholds(thresholds)
        .graph_mode(kinds.BigValueGraphMode.NONE)
        .reduce_options(common.ReduceDataOptions().calcs(["lastNotNull"]))
        .with_target(_query(expr).instant())
    )


def graph(title, unit, lines, description="", span=8):
    """`lines` maps each legend to its query."""
    legend = (
        common.VizLegendOptions()
        .show_legend(True)
        .display_mode(kinds.LegendDisplayMode.LIST)
        .placement(kinds.LegendPlacement.BOTTOM)
    )
    panel = _frame(timeseries.Panel(), title, description, span, 8).unit(unit).min(0).legend(legend)
    for position, (name, expr) in enumerate(lines.items()):
        panel.with_target(_query(expr, position).range().legend_format(name))
    return panel


def listing(title, columns, description="", span=12, empty="None", lowest_first=False):
    """`columns` maps each heading to its query and unit. Rows join on their labels."""
    panel = _frame(table.Panel(), title, description, span, 9).no_value(empty)
    names = {}
    for position, (heading, (expr, unit)) in enumerate(columns.items()):
        panel.with_target(_query(expr, position).instant().format(PromQueryFormat.TABLE))
        names["Value" if len(columns) == 1 else f"Value #{chr(ord('A') + position)}"] = heading
        setting = "mappings" if unit is VERDICT else "unit"
        panel.override_by_name(heading, [models.DynamicConfigValue(id_val=setting, value=unit)])
    to_node = [{"title": "Open this node", "url": _NODE_URL}]
    organise = {"excludeByName": {"Time": True}, "renameByName": names}
    first = common.TableSortByFieldState().display_name(next(iter(columns))).desc(not lowest_first)
    return (
        panel.with_transformation(models.DataTransformerConfig(id_val="merge", options={}))
        .with_transformation(models.DataTransformerConfig(id_val="organize", options=organise))
        .override_by_name("instance", [models.DynamicConfigValue(id_val="links", value=to_node)])
        .sort_by([first])
    )


def as_json(builder, panels):
    for number, panel in enumerate(panels, 1):
        builder.with_panel(panel.id(number))
    return json.dumps(builder.build(), cls=JSONEncoder, indent=2, sort_keys=True) + "\n"
