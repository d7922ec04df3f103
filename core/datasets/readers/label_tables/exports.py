"""Find each image's name and labels in a parsed JSON or XML document.

Each known labelling tool has a function here. A file of any other tool is read by its fields. Numbers come as
text, and any field may be missing or of another type than the tool would write.
"""

import re
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator
from typing import Any, NamedTuple
from xml.etree.ElementTree import Element

from fsl_tui.core.datasets.given_splits import part_named
from fsl_tui.core.datasets.readers.label_tables.table import AS_CSV, heads_files
from fsl_tui.core.datasets.walk import is_image, stem_of
from fsl_tui.core.errors import InputError

FILE = "file"
_OF_LABELS = re.compile(r"(?i)label|class|categor|target|species|^y$")
_OF_CLASS_NAMES = re.compile(r"(?i)(label|class|category|target)[ _-]?names|classes|categories")
Record = dict[str, Any]


class ImageEntry(NamedTuple):
    """What a file says of one image."""

    fields: Record
    answers: Record  # labels of the whole image, by the question that they answer
    regions: Record  # labels of boxes and outlines, which serve only where no image has answers
    is_known: bool = True  # whether we know the tool, and so that `fields` holds no labels


def of_json(document: Any, name: str) -> Iterator[ImageEntry]:
    if isinstance(document, dict):
        for read_project in (_coco, _datumaro, _edge_impulse, _via_project, _vott_project):
            if entries := list(read_project(document)):
                yield from entries
                return
        if not any(read_record(document) for read_record in _ONE_IMAGE):
            yield from _of_mapping(document, name)
            return
    for record in document if isinstance(document, list) else [document]:
        if isinstance(record, dict):
            yield next(filter(None, (read_record(record) for read_record in _ONE_IMAGE)), None) or _unknown(
                record
            )
        elif isinstance(record, list) and len(record) == 2 and isinstance(record[0], str):
            yield _unknown({FILE: record[0], _heading(name): record[1]})


def of_xml(root: Element) -> Iterator[ImageEntry]:
    if root.tag == "annotations":  # CVAT
        for image in root.iterfind("image"):
            tags = [tag.get("label") for tag in image.iterfind("tag")]
            details = {a.get("name", ""): a.text for a in image.iterfind("tag/attribute")}
            fields = details | {FILE: image.get("name"), "subset": image.get("subset")}
            yield _entry(fields, tags, [shape.get("label") for shape in image if shape.tag != "tag"])
    elif root.tag == "annotation":  # Pascal VOC
        yield _entry({FILE: root.findtext("filename")}, [], [n.text for n in root.iterfind("object/name")])


# Files of no known tool


def _of_mapping(document: Record, name: str) -> Iterator[ImageEntry]:
    """Read a list of records under some key, labels by file, files by label, or a data frame's columns."""
    values = list(document.values())
    lists = {key: value for key, value in document.items() if _dicts(value)}
    if is_image(stem_of(name)) or _has_images(values):
        yield _unknown(document)  # about one image
    elif labels := _labels_by_file(document.get("labels")):  # FiftyOne
        classes = _numbered(document.get("classes"))
        yield from (_unknown({FILE: file, "label": _named(label, classes)}) for file, label in labels)
    elif any(map(is_image, document)) or _are_ids(document):
        for file, value in document.items():
            if isinstance(value, dict):
                yield _via(value) or _unknown(value | {FILE: file})
            else:
                yield _unknown({FILE: file, _heading(name): value})
    elif lists:
        for key, records in lists.items():
            part = {"split": key} if part_named(key) else {}
            yield from (entry._replace(fields=part | entry.fields) for entry in of_json(records, name))
    elif values and (all(isinstance(v, list) for v in values) or any(_has_images(_list(v)) for v in values)):
        yield from _of_lists({key: _list(value) for key, value in document.items()}, name)
    elif values and all(isinstance(value, dict) for value in values):
        yield from _of_dicts(document, name)
    else:
        yield _unknown(document)


def _of_lists(lists: dict[str, list[Any]], name: str) -> Iterator[ImageEntry]:
    """Read lists of files by their label or part, or lists of one length as columns."""
    lists = {key: values for key, values in lists.items() if values}
    files = [key for key, values in lists.items() if _has_images(values)] or list(filter(heads_files, lists))
    if files and len(files) < len(lists):
        columns = _columns(lists, files, name)
        yield from (
            _unknown(dict(zip(columns, row, strict=True))) for row in zip(*columns.values(), strict=True)
        )
    else:
        heading = "split" if all(map(part_named, lists)) else _heading(name)
        yield from (_unknown({FILE: file, heading: key}) for key, values in lists.items() for file in values)


def _columns(lists: dict[str, list[Any]], files: list[str], name: str) -> dict[str, list[Any]]:
    """Keep the lists with a value for each file. A list of the classes only gives their numbers a name."""
    if len({part_named(key) for key in files}) > 1:
        raise InputError(f"{name} has a list of images for each part ({', '.join(files)}). {AS_CSV}")
    size = len(lists[files[0]])
    of_labels = [key for key in lists if key not in files and _OF_LABELS.search(key)]
    of_classes = [key for key in of_labels if _lists_classes(key, lists[key], size)]
    given = [key for key in of_labels if key not in of_classes]
    columns = {key: values for key, values in lists.items() if not (given and key in of_classes)}
    for key in (*files, *given) if given else columns:
        if len(lists[key]) != size:
            raise InputError(
                f"{name} has lists of unequal length: {size:,} under {files[0]} and {len(lists[key]):,} "
                f"under {key}. So they can't be paired. {AS_CSV}"
            )
    if len(given) == 1 and of_classes:
        labels, names = columns.pop(given[0]), _numbered(lists[of_classes[0]])
        are_places = all(isinstance(label, str) and label in names for label in labels)
        are_names = all(label in lists[of_classes[0]] for label in labels)
        columns["label"] = [names[label] for label in labels] if are_places and not are_names else labels
    return {key: values for key, values in columns.items() if len(values) == size}


def _lists_classes(key: str, values: list[Any], files: int) -> bool:
    """Tell whether a list has each class once. It may be as long as that of the files by chance."""
    is_named_so = _OF_CLASS_NAMES.fullmatch(key) is not None
    has_names = len(values) != files and not all(str(value).isdecimal() for value in values)
    return len(set(map(str, values))) == len(values) and (is_named_so or has_names)


def _has_images(values: list[Any]) -> bool:
    return any(isinstance(value, str) and is_image(value) for value in values)


def _of_dicts(document: dict[str, Record], name: str) -> Iterator[ImageEntry]:
    if all(key.isdecimal() for column in document.values() for key in column):
        rows = defaultdict[str, Record](dict)
        for heading, column in document.items():
            for number, value in column.items():
                rows[number][heading] = value
        yield from map(_unknown, rows.values())
    else:
        yield from of_json([{"id": key} | record for key, record in document.items()], name)


def _labels_by_file(labels: Any) -> list[tuple[Any, Any]]:
    pairs = [(pair[0], pair[1]) for pair in _list(labels) if len(_list(pair)) == 2]
    return pairs or [pair for pair in _dict(labels).items() if not isinstance(pair[1], bool)]


def _are_ids(document: Record) -> bool:
    """Tell whether the keys are file names without an extension. A record's field names lack digits."""
    plain = all(isinstance(value, str | None) for value in document.values())
    if not plain or (all(map(str.isdecimal, document)) and len(set(document.values())) == len(document)):
        return False  # the latter gives each class number its name
    return all(re.search(r"\d", key) for key in document)


def _heading(name: str) -> str:
    """Return a heading for values that have none. Only the file's name tells labels from captions."""
    return "label" if re.search(r"(?i)label|annot|truth", name.rpartition("/")[2]) else "value"


def _unknown(record: Record) -> ImageEntry:
    return ImageEntry({key: value for key, value in record.items() if key != "predictions"}, {}, {}, False)


# Tools that describe all the images in one structure


def _coco(document: Record) -> Iterator[ImageEntry]:
    """Read COCO, and COCO Camera Traps, whose annotations need no box."""
    if not (names := {str(c.get("id")): c.get("name") for c in _dicts(document.get("categories"))}):
        return
    whole, regions = defaultdict[str, list[Any]](list), defaultdict[str, list[Any]](list)
    for note in _dicts(document.get("annotations")):
        by_image = regions if note.get("bbox") or note.get("segmentation") else whole
        by_image[str(note.get("image_id"))].append(names.get(str(note.get("category_id"))))
    for image in _dicts(document.get("images")):
        number = str(image.get("id"))
        labels = whole.get(number, []) + regions.get(number, [])
        fields = image | {FILE: image.get("file_name")}
        yield _entry(fields, labels, []) if whole else _entry(fields, [], labels)


def _datumaro(document: Record) -> Iterator[ImageEntry]:
    labels = _dicts(_at(document, "categories", "label", "labels"))
    names = _numbered([label.get("name") for label in labels])
    for item in _dicts(document.get("items")) if names else ():
        notes = [(n.get("type"), names.get(str(n.get("label_id")))) for n in _dicts(item.get("annotations"))]
        file = _at(item, "image", "path") or _at(item, "media", "path") or item.get("id")
        whole = [name for kind, name in notes if kind == "label"]
        yield _entry({FILE: file}, whole, [name for kind, name in notes if kind != "label"])


def _edge_impulse(document: Record) -> Iterator[ImageEntry]:
    files = _dicts(document.get("files"))
    for file in files if any(_at(file, "label", "type") for file in files) else ():
        fields = _dict(file.get("metadata")) | {FILE: file.get("path"), "split": file.get("category")}
        boxes = [box.get("label") for box in _dicts(file.get("boundingBoxes"))]
        yield _entry(fields, [] if boxes else [_at(file, "label", "label")], boxes)


def _via_project(document: Record) -> Iterator[ImageEntry]:
    yield from filter(None, map(_via, _dicts(list(_dict(document.get("_via_img_metadata")).values()))))


def _vott_project(document: Record) -> Iterator[ImageEntry]:
    yield from filter(None, map(_vott, _dicts(list(_dict(document.get("assets")).values()))))


# Tools that have a record for each image


def _via(record: Record) -> ImageEntry | None:
    if "file_attributes" not in record:
        return None
    defaults = ("caption", "public_domain", "image_url")  # every new project has these
    answers = {key: value for key, value in _dict(record["file_attributes"]).items() if key not in defaults}
    regions = record.get("regions")
    shapes = _dicts(list(regions.values()) if isinstance(regions, dict) else regions)
    given = _by_key(pair for shape in shapes for pair in _dict(shape.get("region_attributes")).items())
    return ImageEntry({FILE: record.get("filename")}, {k: v for k, v in answers.items() if v}, given)


def _label_studio(task: Record) -> ImageEntry | None:
    """Read a Label Studio task, without a model's predictions and annotations that were skipped."""
    if not isinstance(task.get("data"), dict) or not ("annotations" in task or "completions" in task):
        return None
    notes = [
        n for n in _dicts(task.get("annotations") or task.get("completions")) if not n.get("was_cancelled")
    ]
    notes = [note for note in notes if note.get("ground_truth")] or notes
    results = [(str(r.get("from_name")), r) for note in notes for r in _dicts(note.get("result"))]
    answers = [(name, _at(r, "value", "choices")) for name, r in results if r.get("type") == "choices"]
    for name, result in results:
        paths = _list(_at(result, "value", "taxonomy"))
        answers += [(name, "/".join(map(str, _list(path)))) for path in paths]
    shapes = [
        (n, _at(r, "value", kind)) for n, r in results if (kind := str(r.get("type"))).endswith("labels")
    ]
    return ImageEntry(task["data"], _by_key(answers), _by_key(shapes))


def _labelme(record: Record) -> ImageEntry | None:
    if "imagePath" not in record:
        return None
    ticked = [flag for flag, on in _dict(record.get("flags")).items() if on is True and flag != "__ignore__"]
    return _entry({FILE: record["imagePath"]}, ticked, [s.get("label") for s in _dicts(record.get("shapes"))])


def _sagemaker(record: Record) -> ImageEntry | None:
    """Read a SageMaker record. Rekognition's and Lookout's have a field for each label of an image."""
    if "source-ref" not in record:
        return None
    whole, regions = list[Any](), list[Any]()
    for key, about in record.items():
        if key.endswith("-metadata"):
            labels = regions if "classification" not in str(_at(about, "type") or "classification") else whole
            labels += [_at(about, "class-name"), *_dict(_at(about, "class-map")).values()]
    return _entry({FILE: record["source-ref"]}, whole, regions)


def _vertex(record: Record) -> ImageEntry | None:
    if "imageGcsUri" not in record:
        return None
    use = _at(record, "dataItemResourceLabels", "aiplatform.googleapis.com/ml_use")
    whole = _dicts([record.get("classificationAnnotation"), *_list(record.get("classificationAnnotations"))])
    boxes = [box.get("displayName") for box in _dicts(record.get("boundingBoxAnnotations"))]
    return _entry({FILE: record["imageGcsUri"], "split": use}, [n.get("displayName") for n in whole], boxes)


def _labelbox(record: Record) -> ImageEntry | None:
    if "data_row" not in record:
        return None
    labels = [label for p in _dict(record.get("projects")).values() for label in _dicts(_at(p, "labels"))]
    answers = [
        (str(question.get("name")), answer.get("name"))
        for label in labels
        for question in _dicts(_at(label, "annotations", "classifications"))
        for answer in _dicts([question.get("radio_answer"), *_list(question.get("checklist_answers"))])
    ]
    shapes = [
        ("label", o.get("name")) for label in labels for o in _dicts(_at(label, "annotations", "objects"))
    ]
    return ImageEntry(_dict(record["data_row"]), _by_key(answers), _by_key(shapes))


def _supervisely(record: Record) -> ImageEntry | None:
    if not {"tags", "objects", "size"} <= record.keys():
        return None
    tags = [tag.get("value") or tag.get("name") for tag in _dicts(record["tags"])]
    return _entry({}, tags, [shape.get("classTitle") for shape in _dicts(record["objects"])])


def _vott(record: Record) -> ImageEntry | None:
    if not {"asset", "regions"} <= record.keys():
        return None
    tags = [region.get("tags") for region in _dicts(record["regions"])]
    return _entry({FILE: _at(record, "asset", "name")}, [], tags)


def _prodigy(record: Record) -> ImageEntry | None:
    """Read a Prodigy record. A label that was offered and rejected is none."""
    if not {"answer", "_task_hash"} <= record.keys():
        return None
    names = {str(option.get("id")): option.get("text") for option in _dicts(record.get("options"))}
    chosen = [names.get(str(choice)) or choice for choice in _list(record.get("accept"))]
    given = (chosen or [record.get("label")]) if record["answer"] == "accept" else []
    return _entry({FILE: record.get("path") or _at(record, "meta", "file") or record.get("image")}, given, [])


_ONE_IMAGE: tuple[Callable[[Record], ImageEntry | None], ...] = (
    _label_studio,
    _via,
    _labelme,
    _sagemaker,
    _vertex,
    _labelbox,
    _supervisely,
    _vott,
    _prodigy,
)


def _entry(fields: Record, labels: list[Any], of_regions: list[Any]) -> ImageEntry:
    answers, regions = (_by_key(("label", label) for label in given) for given in (labels, of_regions))
    return ImageEntry(fields, answers, regions)


def _by_key(pairs: Iterable[tuple[str, Any]]) -> Record:
    values = defaultdict[str, list[Any]](list)
    for key, value in pairs:
        if value:
            values[key].append(value)
    return values


def _numbered(names: Any) -> Record:
    return {str(number): name for number, name in enumerate(_list(names))}


def _named(label: Any, classes: Record) -> Any:
    if isinstance(label, list):
        return [_named(member, classes) for member in label]
    label = label.get("label", label) if isinstance(label, dict) else label
    return classes.get(label, label) if isinstance(label, str) else label


def _at(value: Any, *keys: str) -> Any:
    for key in keys:
        value = _dict(value).get(key)
    return value


def _dict(value: Any) -> Record:
    return value if isinstance(value, dict) else {}


def _list(value: Any) -> list[Any]:
    return value if isinstance(value, list) else []


def _dicts(value: Any) -> list[Record]:
    return [member for member in _list(value) if isinstance(member, dict)]
