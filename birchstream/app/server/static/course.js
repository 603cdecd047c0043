// A series around an incident, over the band in which it usually lies.

import { axis, canvas, timeAxis, tipped } from "./charts.js";
import { percent, short, shown, when } from "./format.js";

const LEFT = 46, RIGHT = 20, TOP = 6, BOTTOM = 22;

export function drawCourse(box, chart, { first_seen, last_seen }) {
  const { svg, width, height } = canvas(box, chart.title);
  const step = 1000 * chart.step_seconds, floor = height - BOTTOM;
  const points = chart.times.map((time, at) => ({ time: +new Date(time), value: chart.values[at], low: chart.low[at], high: chart.high[at] }));
  const [least, most] = d3.extent([...chart.values, ...chart.low, ...chart.high, chart.level, chart.unit === "mean" ? null : 0]);
  if (!points.length || least === undefined) return;
  const x = d3.scaleUtc([points[0].time, points.at(-1).time + step], [LEFT, width - RIGHT]).clamp(true);
  const y = d3.scaleLinear([least, most > least ? most : least + 1], [floor, TOP]).nice(3);
  const near = Math.abs(most - least) < 0.02 * Math.abs(most);
  const tick = chart.unit === "share" ? percent : near ? (value) => shown(value, value + most - least) : short;
  axis(svg, LEFT, 0, d3.axisLeft(y).ticks(3).tickFormat(tick).tickSize(LEFT + RIGHT - width));
  timeAxis(svg, floor, x);

  const [from, to] = [first_seen, last_seen].map((time) => Math.floor(new Date(time) / step) * step);
  svg.append("rect").attr("class", "span").attr("x", x(from)).attr("width", Math.max(2, x(to + step) - x(from)))
    .attr("y", TOP).attr("height", floor - TOP);
  const middle = (point) => x(point.time + step / 2);
  svg.append("path").attr("class", "band")
    .attr("d", d3.area(middle, (point) => y(point.low), (point) => y(point.high)).defined((point) => point.low !== null)(points));
  const known = points.filter((point) => point.value !== null);
  svg.append("path").attr("class", "course").attr("d", d3.line(middle, (point) => y(point.value))(known));
  const outside = known.filter(({ time, value, low, high }) => time >= from && time <= to && (low === null || value < low || value > high));
  svg.append("g").selectAll("circle").data(outside).join("circle").attr("class", "outside")
    .attr("cx", middle).attr("cy", (point) => y(point.value)).attr("r", 2.5);

  const told = (value) => (value === null ? "no value" : chart.unit === "share" ? percent(value) : shown(value));
  if (chart.level !== null) {
    const at = x(d3.mean([first_seen, last_seen], (time) => +new Date(time))), flipped = at > width / 2;
    svg.append("circle").attr("class", "level").attr("cx", at).attr("cy", y(chart.level)).attr("r", 4);
    svg.append("text").attr("class", "name").attr("x", at + (flipped ? -9 : 9)).attr("y", y(chart.level) + 4)
      .attr("text-anchor", flipped ? "end" : "start").text(`${told(chart.level)} in the incident`);
  }
  svg.call(tipped, (_, event) => {
    const point = points[Math.min(points.length - 1, Math.floor((x.invert(d3.pointer(event)[0]) - points[0].time) / step))];
    return `${when(point.time)}\n${told(point.value)}` + (point.low === null ? "" : `, usually ${told(point.low)} to ${told(point.high)}`);
  });
}
